"""An app that makes calls and then ends as the scenario in its plan says, as `lifecycle.mjs` does."""

import json
import multiprocessing
import os
import signal
import sys
import threading
import time

import anthropic

plan = json.loads(sys.argv[1])
scenario = plan["scenario"]
open_streams: list[object] = []


def create_client():
    middleware = []
    if "hook" in plan:
        from tollbook_hook import Tollbook

        middleware.append(Tollbook(**plan["hook"]))
    return anthropic.Anthropic(base_url=plan["api"], middleware=middleware, max_retries=0)


def make_call(prompt="hello"):
    create_client().messages.create(model="claude-opus-5", max_tokens=9, messages=[{"role": "user", "content": prompt}])


def open_stream():
    stream = create_client().messages.create(
        model="claude-opus-5", max_tokens=9, messages=[{"role": "user", "content": "stall"}], stream=True
    )
    open_streams.append(stream)
    next(stream)


def run_in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def send_signal(signal_number=signal.SIGTERM):
    os.kill(os.getpid(), signal_number)
    time.sleep(0.5)
    print(json.dumps("still running"))


def install_app_handler():
    def handle_signal(signal_number, frame):
        print(json.dumps(f"the previous handler was {previous_handler!r}"))
        if callable(previous_handler):
            previous_handler(signal_number, frame)
        sys.exit(3)

    previous_handler = signal.signal(signal.SIGTERM, handle_signal)


def run_scenario():
    match scenario:
        case "SIGTERM" | "SIGHUP" | "SIGKILL":
            make_call()
            send_signal(signal.Signals[scenario])
        case "exception":
            make_call()
            raise RuntimeError("simulated crash")
        case "exit":
            make_call()
            sys.exit(4)
        case "handler_before":
            install_app_handler()
            make_call()
            send_signal()
        case "handler_after":
            make_call()
            install_app_handler()
            send_signal()
        case "signal_ignored":
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            make_call()
            send_signal()
        case "hook_in_thread":
            import tollbook_hook  # noqa: F401

            run_in_thread(make_call)
            send_signal()
        case "import_in_thread":
            run_in_thread(make_call)
            send_signal()
        case "open_stream":
            open_stream()
            send_signal()
        case "open_request":
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGTERM)).start()
            make_call("stall")
        case "exit_after_fork":
            create_client()
            if os.fork() == 0:
                make_call()
                os._exit(5)
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        case "fork" | "spawn" | "forkserver":
            with multiprocessing.get_context(scenario).Pool(2) as pool:
                pool.map(make_call, ["hello"] * 6)


if __name__ == "__main__":
    run_scenario()
