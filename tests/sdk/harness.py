"""Runs Tollbook and the apps, and computes the expected report totals."""

import gzip
import json
import os
import subprocess
import sys
import time
import urllib.request
from decimal import Decimal
from pathlib import Path
from typing import Any

from mock_api import BaseHandler, LoopbackServer

TEST_DIRECTORY = Path(__file__).parent
API_KEY = "sk-ant-dummy-key-for-tests"
CLIENTS = ["python", "python-async", "typescript"]
TIMEOUT_SECONDS = 60

# Dollars per million tokens for claude-opus-5, from Anthropic's price list.
RATES = {
    "input_tokens": Decimal("5"),
    "cache_write_5m_tokens": Decimal("6.25"),
    "cache_write_1h_tokens": Decimal("10"),
    "cache_read_tokens": Decimal("0.50"),
    "output_tokens": Decimal("25"),
}

# An allowlist, so that no real key, base URL or HTTP proxy of the developer reaches a child process.
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
DIRECT_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def sum_tokens(*usages):
    return {
        "input_tokens": sum(usage["input_tokens"] for usage in usages),
        "cache_write_5m_tokens": sum(usage["cache_creation"]["ephemeral_5m_input_tokens"] for usage in usages),
        "cache_write_1h_tokens": sum(usage["cache_creation"]["ephemeral_1h_input_tokens"] for usage in usages),
        "cache_read_tokens": sum(usage["cache_read_input_tokens"] for usage in usages),
        "output_tokens": sum(usage["output_tokens"] for usage in usages),
    }


def compute_cost(*usages):
    return sum(count * RATES[name] for name, count in sum_tokens(*usages).items()) / Decimal(1_000_000)


def compute_total(call_count, message_usages=(), compaction_usages=(), incomplete_count=0):
    """The expected `total` of a report, given the usage of each billed iteration."""
    return {
        "calls": call_count,
        **sum_tokens(*message_usages, *compaction_usages),
        "cost_usd": compute_cost(*message_usages, *compaction_usages),
        "hidden_usd": compute_cost(*compaction_usages),
        "compactions": len(compaction_usages),
        "unpriced_calls": 0,
        "incomplete_calls": incomplete_count,
    }


def build_command(*arguments):
    return [os.environ["TOLLBOOK_BIN"], *map(str, arguments)]


class Service:
    """A Tollbook process that listens on a free port. Its output goes to a file in `output_directory`."""

    def __init__(self, output_directory, *arguments):
        self.log_path = output_directory / f"{arguments[0]}.log"
        self.key = None
        with self.log_path.open("w") as log:
            command = build_command(*arguments, "--listen", "127.0.0.1:0")
            environment = {**ENVIRONMENT, "TOLLBOOK_LOG_LEVEL": "debug", "XDG_STATE_HOME": str(output_directory)}
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd=output_directory, env=environment)

    def __enter__(self):
        try:
            wait_until(lambda: " is at http" in self.log_path.read_text() or self.process.poll() is not None)
            assert self.process.poll() is None, self.log_path.read_text()
        except BaseException:
            self.process.kill()
            raise
        self.url = self.log_path.read_text().split(" is at ")[1].split()[0]
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def get_json(self, path):
        headers = {"authorization": f"Bearer {self.key}"} if self.key else {}
        request = urllib.request.Request(self.url + path, headers=headers)
        with DIRECT_OPENER.open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)


class Server(Service):
    def __init__(self, output_directory):
        self.database = output_directory / "ledger.db"
        super().__init__(output_directory, "serve", "--database", self.database)

    def create_key(self, role):
        command = build_command("keys", "--database", self.database, "create", role, "--role", role)
        return subprocess.run(command, env=ENVIRONMENT, check=True, capture_output=True, text=True).stdout.strip()

    def get_total(self):
        measures = self.get_json("/api/v1/report")["total"]
        return {name: Decimal(measures[name]) if name.endswith("_usd") else measures[name] for name in compute_total(0)}

    def list_calls(self):
        return sorted(self.get_json("/api/v1/calls")["calls"], key=lambda call: call["request_id"] or "")


class IngestRelayHandler(BaseHandler):
    def do_POST(self):
        body = self.read_body()
        log = gzip.decompress(body).decode()
        self.server.received_requests.append(str(self.headers) + log)
        if self.server.hangs:
            self.server.shutdown_event.wait()
        elif failure_status := self.server.get_failure_status(log):
            if self.server.forwards_failed_requests:
                self.forward_request(body)
            self.send_json(failure_status, {"error": "simulated failure"}, {"location": self.server.server_url})
        else:
            self.send_json(200, self.forward_request(body))

    def reject_request(self):
        self.server.received_requests.append(self.requestline)
        self.send_json(405, {"error": "only POST is relayed"})

    # A followed redirect, and a tunnel through an HTTP proxy.
    do_GET = do_CONNECT = reject_request

    def forward_request(self, body):
        headers = {name: self.headers[name] for name in ("content-encoding", "authorization") if name in self.headers}
        request = urllib.request.Request(self.server.server_url + self.path, body, headers)
        with DIRECT_OPENER.open(request, timeout=TIMEOUT_SECONDS) as response:
            return json.load(response)


class IngestRelay(LoopbackServer):
    """Forwards requests to `server_url` and records them, unless it hangs or `get_failure_status(log)` is not None."""

    def __init__(self, server_url, get_failure_status=lambda _: None, hangs=False):
        super().__init__(IngestRelayHandler)
        self.server_url = server_url
        self.get_failure_status = get_failure_status
        self.forwards_failed_requests = False
        self.hangs = hangs
        self.received_requests = []


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {TIMEOUT_SECONDS} seconds"
        time.sleep(0.02)


def run_program(program, environment=None, **plan):
    """Runs a program in `apps` to completion. Its argument is `plan` as JSON."""
    runner = ["node", "--expose-gc"] if program.endswith(".mjs") else [sys.executable]
    return subprocess.run(
        [*runner, TEST_DIRECTORY / "apps" / program, json.dumps(plan)],
        env={
            **ENVIRONMENT,
            "ANTHROPIC_API_KEY": API_KEY,
            "PYTHONPATH": str(TEST_DIRECTORY.parent.parent / "static"),
            **(environment or {}),
        },
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )


class AppRun:
    """Runs a program that succeeds and prints a line of JSON for each step."""

    def __init__(self, program, environment=None, **plan):
        process = run_program(program, environment, **plan)
        assert process.returncode == 0, process.stderr
        self.results: list[Any] = [json.loads(line) for line in process.stdout.splitlines()]
        self.stderr = process.stderr


def run_client(client, api_url, steps, environment=None, **plan):
    program = "app.mjs" if client == "typescript" else "app.py"
    return AppRun(program, environment, api=api_url, steps=steps, is_async=client == "python-async", **plan)
