"""Recording of calls for every client, through its hook and through the proxy."""

from harness import API_KEY, compute_total
from mock_api import COMPACTION_USAGE, DEFAULT_USAGE, MESSAGE_START_USAGE, POST_COMPACTION_USAGE, RESPONSE_TEXT

COMPACTION_BODY = {"betas": ["compact-2026-01-12"], "context_management": {"edits": [{"type": "compact_20260112"}]}}


def test_totals_are_exact(run_and_record, server):
    actions = ["create", "iterate_events", "stream_helper", "raw_response"]
    plain_steps = [{"action": action, "prompt": prompt} for action in actions for prompt in ("hello", "gzip")]
    compaction_steps = [{"action": action, "prompt": "compact", "body": COMPACTION_BODY} for action in actions]

    results = run_and_record([{"action": "count_tokens"}, *plain_steps, *compaction_steps], call_count=12)

    assert results == [99] + [RESPONSE_TEXT] * 12
    assert server.get_total() == compute_total(
        12, [DEFAULT_USAGE] * 8 + [POST_COMPACTION_USAGE] * 4, [COMPACTION_USAGE] * 4
    )
    calls = server.list_calls()
    assert {(call["confidence"], call["app"], call["timed"]) for call in calls} == {("exact", "shop", True)}
    assert {call["request_id"] for call in calls} == {f"req_{number}" for number in range(2, 14)}


def test_an_abandoned_stream_is_an_incomplete_call(run_and_record, server):
    steps = [{"action": "close_early", "prompt": "stall"}, {"action": "close_early", "prompt": "stall gzip"}]

    results = run_and_record(steps, call_count=2)

    assert results == [RESPONSE_TEXT] * 2
    assert server.get_total() == compute_total(2, [MESSAGE_START_USAGE] * 2, incomplete_count=2)


def test_a_stream_that_ends_in_an_error_is_an_incomplete_call(run_and_record, server):
    results = run_and_record([{"action": "iterate_events", "prompt": "stream_error"}], call_count=1)

    assert results == [{"error": "overloaded_error"}]
    assert server.get_total() == compute_total(1, [MESSAGE_START_USAGE], incomplete_count=1)


def test_a_timeout_is_a_call_of_unknown_cost(run_and_record, server):
    results = run_and_record([{"action": "create", "prompt": "stall", "timeout": 1}], call_count=1)

    assert results == [{"error": "connection"}]
    assert server.get_total() == compute_total(1, incomplete_count=1)


def test_an_api_error_costs_nothing_and_still_raises(run_and_record, server):
    error_types = ["invalid_request_error", "overloaded_error"]

    steps = [{"action": "create", "prompt": "invalid"}, {"action": "iterate_events", "prompt": "overloaded"}]

    results = run_and_record(steps, call_count=2)

    assert results == [{"error": error_type} for error_type in error_types]
    assert server.get_total() == compute_total(2)
    assert [call["error"] for call in server.list_calls()] == error_types


def test_an_unreachable_api_costs_nothing(run_and_record, server, unreachable_url):
    [result] = run_and_record([{"action": "create"}], call_count=1, upstream=unreachable_url)

    assert "error" in result
    assert server.get_total() == compute_total(1)


def test_each_attempt_of_a_retry_is_a_labeled_call(run_and_record, server):
    steps = [
        {"action": action, "prompt": "flaky", "headers": {"x-tollbook-user": "ann"}}
        for action in ("create", "iterate_events")
    ]

    assert run_and_record(steps, call_count=4, retries=1) == [RESPONSE_TEXT] * 2
    assert server.get_total() == compute_total(4, [DEFAULT_USAGE] * 2)
    assert [(call["user"], bool(call["error"])) for call in server.list_calls()] == [("ann", True), ("ann", False)] * 2


def test_label_headers_label_the_call_and_are_not_forwarded(run_and_record, server, api):
    labels = {"X-Tollbook-App": "help", "x-tollbook-conversation": "ticket-81", "x-tollbook-tag-team": "care"}

    run_and_record(
        [{"action": "create", "headers": labels}, {"action": "count_tokens"}],
        call_count=1,
        headers={"x-tollbook-user": "ann"},
    )

    [call] = server.list_calls()
    assert (call["app"], call["user"], call["conversation_id"]) == ("help", "ann", "ticket-81")
    assert call["tags"] == {"team": "care"}
    assert [name for headers, _ in api.requests for name in headers if "tollbook" in name] == []


def test_credentials_reach_the_api_but_are_not_written_to_disk(run_and_record, api, tmp_path):
    mcp_servers = [{"type": "url", "name": "crm", "url": api.url, "authorization_token": "dummy-mcp-token"}]
    body = {"betas": ["mcp-client-2025-11-20"], "mcp_servers": mcp_servers}

    run_and_record(
        [{"action": "iterate_events", "body": body}, {"action": "create", "prompt": "invalid"}], call_count=2
    )

    headers, request = api.requests[0]
    assert API_KEY in headers.get("x-api-key", "") + headers.get("authorization", "")
    assert request["mcp_servers"] == mcp_servers
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert {"ledger.db", "serve.log"} <= set(files)
    assert [name for name, data in files.items() if API_KEY.encode() in data or b"dummy-mcp-token" in data] == []
