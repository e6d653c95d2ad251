"""An app on the Python SDK. It runs the steps of a JSON plan, as `app.mjs` does."""

import asyncio
import gc
import json
import multiprocessing
import sys
from typing import Any

import anthropic

from tollbook_hook import Tollbook

plan = json.loads(sys.argv[1])
hook = Tollbook(**plan["hook"]) if "hook" in plan else None
client_options = {
    "base_url": plan["api"],
    "middleware": [hook] if hook else [],
    "max_retries": plan.get("retries", 0),
    "default_headers": plan.get("headers"),
}
open_streams: list[Any] = []


def prepare_call(client, step):
    arguments = {
        "model": "claude-opus-5",
        "messages": [{"role": "user", "content": step.get("prompt", "hello")}],
        "extra_headers": step.get("headers"),
        **step.get("body", {}),
    }
    if step["action"] != "count_tokens":
        arguments["max_tokens"] = 1024
    if "timeout" in step:
        arguments["timeout"] = step["timeout"]
    messages = client.beta.messages if "betas" in arguments else client.messages
    return messages, arguments


def get_delta_text(event):
    return event.delta.text if event.type == "content_block_delta" and event.delta.type == "text_delta" else ""


def flush_hook(timeout):
    assert hook
    gc.collect()
    return {"flushed": hook.flush(timeout), "dropped": hook.dropped}


def describe_error(error):
    return {"error": getattr(error, "type", None) or "connection"}


def run_step(client, step):
    messages, arguments = prepare_call(client, step)
    match step["action"]:
        case "create":
            return messages.create(**arguments).content[-1].text
        case "iterate_events":
            return "".join(map(get_delta_text, messages.create(**arguments, stream=True)))
        case "stream_helper":
            with messages.stream(**arguments) as stream:
                return stream.get_final_message().content[-1].text
        case "raw_response":
            with messages.with_streaming_response.create(**arguments) as response:
                text = response.parse().content[-1].text
            assert response.elapsed
            return text
        case "close_early":
            with messages.create(**arguments, stream=True) as stream:
                return next(filter(None, map(get_delta_text, stream)))
        case "leave_open":
            open_streams.append(map(get_delta_text, messages.create(**arguments, stream=True)))
            return next(filter(None, open_streams[-1]))
        case "release_streams":
            open_streams.clear()
            return None
        case "count_tokens":
            return messages.count_tokens(**arguments).input_tokens
        case "flush":
            return flush_hook(step.get("timeout", 5))
        case "fork":
            child = multiprocessing.get_context("fork").Process(target=run_steps, args=(step["steps"],))
            child.start()
            child.join()
            return child.exitcode


async def read_first_text(events):
    while not (text := get_delta_text(await anext(events))):
        pass
    return text


async def run_step_async(client, step):
    messages, arguments = prepare_call(client, step)
    match step["action"]:
        case "create":
            return (await messages.create(**arguments)).content[-1].text
        case "iterate_events":
            return "".join([get_delta_text(event) async for event in await messages.create(**arguments, stream=True)])
        case "stream_helper":
            async with messages.stream(**arguments) as stream:
                return (await stream.get_final_message()).content[-1].text
        case "raw_response":
            async with messages.with_streaming_response.create(**arguments) as response:
                text = (await response.parse()).content[-1].text
            assert response.elapsed
            return text
        case "close_early":
            async with await messages.create(**arguments, stream=True) as stream:
                return await read_first_text(stream)
        case "leave_open":
            open_streams.append(await messages.create(**arguments, stream=True))
            return await read_first_text(open_streams[-1])
        case "release_streams":
            open_streams.clear()
            # Lets the event loop finalize the unreferenced streams.
            return await asyncio.sleep(0.1)
        case "count_tokens":
            return (await messages.count_tokens(**arguments)).input_tokens
        case "flush":
            return await asyncio.to_thread(flush_hook, step.get("timeout", 5))
        case "parallel":
            calls = [run_step_async(client, parallel_step) for parallel_step in step["steps"]]
            return len(await asyncio.gather(*calls, return_exceptions=True))


def run_steps(steps):
    client = anthropic.Anthropic(**client_options)
    for step in steps:
        try:
            result = run_step(client, step)
        except anthropic.APIError as error:
            result = describe_error(error)
        print(json.dumps(result), flush=True)


async def run_steps_async(steps):
    client = anthropic.AsyncAnthropic(**client_options)
    for step in steps:
        try:
            result = await run_step_async(client, step)
        except anthropic.APIError as error:
            result = describe_error(error)
        print(json.dumps(result), flush=True)


if plan["is_async"]:
    asyncio.run(run_steps_async(plan["steps"]))
else:
    run_steps(plan["steps"])
