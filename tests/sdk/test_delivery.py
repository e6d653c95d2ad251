"""Delivery of calls from an app to the server, and the effect of delivery failures on the app."""

import json

import pytest

from harness import API_KEY, DIRECT_OPENER, TEST_DIRECTORY, IngestRelay, Service, compute_total, run_client
from mock_api import DEFAULT_USAGE, MESSAGE_START_USAGE, RESPONSE_TEXT

CALL = {"action": "create"}
STREAM = {"action": "iterate_events"}
FLUSH = {"action": "flush"}
ALL_SENT = {"flushed": True, "dropped": 0}

for_each_hook = pytest.mark.parametrize("client", ["python", "typescript"])


@pytest.mark.parametrize("name", ["tollbook_hook.py", "tollbook-hook.mjs"])
def test_the_server_serves_the_tested_hook_file(server, name):
    with DIRECT_OPENER.open(f"{server.url}/static/{name}") as response:
        assert response.read() == (TEST_DIRECTORY.parent.parent / "static" / name).read_bytes()


@for_each_hook
def test_label_headers_override_the_hook_labels(client, api, server):
    hook = {"url": f"{server.url}/", "app": "shop", "user": "ann", "conversation": "c1", "tags": {"a": "1", "b": "2"}}
    relabeled = {**CALL, "headers": {"x-tollbook-user": "bob", "x-tollbook-tag-b": "3"}}

    run_client(client, api.url, [relabeled, CALL], hook=hook)

    assert [(call["app"], call["user"], call["conversation_id"], call["tags"]) for call in server.list_calls()] == [
        ("shop", "bob", "c1", {"a": "1", "b": "3"}),
        ("shop", "ann", "c1", {"a": "1", "b": "2"}),
    ]


def test_a_hook_sends_the_request_without_credentials(client, api, server):
    mcp_servers = [{"type": "url", "name": "crm", "url": api.url, "authorization_token": "dummy-mcp-token"}]
    step = {**STREAM, "body": {"betas": ["mcp-client-2025-11-20"], "mcp_servers": mcp_servers}}

    with IngestRelay(server.url) as relay:
        run_client(client, api.url, [step], hook={"url": relay.url}, headers={"cookie": "dummy-cookie"})

    [sent_text] = relay.received_requests
    assert [secret for secret in (API_KEY, "dummy-mcp-token", "dummy-cookie") if secret in sent_text] == []
    exchange = json.loads(sent_text.splitlines()[-1])
    assert {**json.loads(exchange["request"]), "mcp_servers": mcp_servers} == api.requests[0][1]
    assert exchange["request_headers"] == {"anthropic-beta": "mcp-client-2025-11-20"}
    assert exchange["url"] == f"{api.url}/v1/messages"
    assert exchange["first_byte_ms"] <= exchange["duration_ms"]


def test_the_app_continues_while_the_server_is_down(client, api, unreachable_url):
    app = run_client(client, api.url, [CALL, STREAM], hook={"url": unreachable_url, "exit_timeout": 0.5})

    assert app.results == [RESPONSE_TEXT] * 2
    assert app.stderr.count("Tollbook is not available") == 1
    assert "Tollbook could not send all queued calls" in app.stderr


@for_each_hook
def test_the_app_continues_and_exits_while_the_server_hangs(client, api, server):
    with IngestRelay(server.url, hangs=True) as relay:
        app = run_client(client, api.url, [CALL, STREAM], hook={"url": relay.url, "exit_timeout": 0.5})

    assert app.results == [RESPONSE_TEXT] * 2
    assert "Tollbook could not send all queued calls" in app.stderr


def test_the_proxy_continues_while_the_server_is_down(client, api, unreachable_url, tmp_path):
    with Service(tmp_path, "proxy", "--server", unreachable_url, "--upstream", api.url) as proxy:
        assert run_client(client, proxy.url, [CALL, STREAM]).results == [RESPONSE_TEXT] * 2
        assert proxy.get_json("/_tollbook/status")["queued"] == 2


@for_each_hook
@pytest.mark.parametrize("status", [200, 400, 401, 404, 503])
def test_calls_are_sent_in_batches_after_an_outage(client, status, api, server):
    statuses = iter([status] * 3)

    with IngestRelay(server.url, get_failure_status=lambda _: next(statuses, None)) as relay:
        app = run_client(client, api.url, [CALL] * 20 + [FLUSH], hook={"url": relay.url})

    assert app.results[-1] == ALL_SENT
    assert server.get_total() == compute_total(20, [DEFAULT_USAGE] * 20)
    assert len(relay.received_requests) < 20


@for_each_hook
def test_a_413_splits_the_batch_and_reduces_an_oversized_call_to_its_usage(client, api, server):
    statuses = iter([503] * 3)
    steps = [CALL] * 5 + [{**CALL, "prompt": "word " * 4000}] + [CALL] * 5 + [FLUSH]

    with IngestRelay(server.url, lambda log: next(statuses, 413 if len(log) > 4000 else None)) as relay:
        app = run_client(client, api.url, steps, hook={"url": relay.url})

    assert app.results[-1] == ALL_SENT
    assert "keeps only the usage of calls (1 in total): the server responded with status 413" in app.stderr
    assert "(2 in total)" not in app.stderr
    assert server.get_total() == compute_total(11, [DEFAULT_USAGE] * 11)


@for_each_hook
def test_a_call_that_always_gets_413_blocks_no_other(client, api, server, spool_directory):
    steps = [{**CALL, "headers": {"x-tollbook-user": "oversized"}}, CALL, CALL]

    with IngestRelay(server.url, lambda log: 413 if "oversized" in log else None) as relay:
        run_client(client, api.url, steps, hook={"url": relay.url, "exit_timeout": 2})

    assert server.get_total() == compute_total(2, [DEFAULT_USAGE] * 2)
    assert len(list(spool_directory.iterdir())) == 1


@for_each_hook
def test_a_full_queue_keeps_the_usage_and_logs_a_warning(client, api, server):
    too_large = {**CALL, "prompt": "word " * 4000}
    steps = [too_large, too_large, {**too_large, **STREAM}, CALL, FLUSH]

    with IngestRelay(server.url) as relay:
        app = run_client(client, api.url, steps, hook={"url": relay.url, "queue_bytes": 10_000})

    assert app.results == [RESPONSE_TEXT] * 4 + [ALL_SENT]
    assert app.stderr.count("the queue is full") == 2
    assert "word" not in "".join(relay.received_requests)
    assert server.get_total() == compute_total(4, [DEFAULT_USAGE] * 4)


@pytest.mark.parametrize("client", ["python-async", "typescript"])
def test_identical_parallel_timeouts_count_once_each_even_if_sent_twice(client, api, server):
    statuses = iter([503])
    parallel_step = {"action": "parallel", "steps": [{**CALL, "prompt": "stall", "timeout": 2}] * 20}

    with IngestRelay(server.url, get_failure_status=lambda _: next(statuses, None)) as relay:
        relay.forwards_failed_requests = True
        run_client(client, api.url, [parallel_step], hook={"url": relay.url})

    assert server.get_total() == compute_total(20, incomplete_count=20)


@for_each_hook
def test_the_key_comes_from_the_option_or_the_environment(client, api, server):
    key = server.create_key("ingest")
    server.key = server.create_key("admin")

    keyless_app = run_client(client, api.url, [CALL], hook={"url": server.url, "exit_timeout": 0.5})
    assert "TOLLBOOK_KEY" in keyless_app.stderr
    assert server.get_total() == compute_total(0)

    # This start also sends the spooled call.
    run_client(client, api.url, [CALL], {"TOLLBOOK_KEY": "wrong"}, hook={"url": server.url, "key": key})
    assert server.get_total() == compute_total(2, [DEFAULT_USAGE] * 2)

    run_client(client, api.url, [CALL], {"TOLLBOOK_KEY": key}, hook={"url": server.url})
    assert server.get_total() == compute_total(3, [DEFAULT_USAGE] * 3)


@for_each_hook
def test_a_call_that_the_server_rejects_is_counted_and_not_retried(client, api, server, spool_directory):
    app = run_client(client, api.url, [{**CALL, "prompt": "negative_usage"}, FLUSH], hook={"url": server.url})

    assert app.results == [RESPONSE_TEXT, {"flushed": True, "dropped": 1}]
    assert "`input_tokens` is `-1`" in app.stderr
    assert list(spool_directory.iterdir()) == []


def test_a_garbage_collected_stream_is_queued_before_exit(client, api, unreachable_url):
    steps = [
        {"action": "leave_open", "prompt": "stall"},
        FLUSH,
        {"action": "release_streams"},
        {**FLUSH, "timeout": 0.2},
    ]

    app = run_client(client, api.url, steps, hook={"url": unreachable_url, "exit_timeout": 0.2})

    assert app.results == [RESPONSE_TEXT, ALL_SENT, None, {"flushed": False, "dropped": 0}]


def test_a_stream_that_is_open_when_python_exits_is_an_incomplete_call(api, server):
    run_client("python", api.url, [{"action": "leave_open", "prompt": "stall"}], hook={"url": server.url})

    assert server.get_total() == compute_total(1, [MESSAGE_START_USAGE], incomplete_count=1)


def test_the_python_hook_records_calls_across_a_fork(api, server):
    app = run_client(
        "python", api.url, [CALL, {"action": "fork", "steps": [CALL, STREAM]}, CALL], hook={"url": server.url}
    )

    assert app.results == [RESPONSE_TEXT, RESPONSE_TEXT, RESPONSE_TEXT, 0, RESPONSE_TEXT]
    assert server.get_total() == compute_total(4, [DEFAULT_USAGE] * 4)
