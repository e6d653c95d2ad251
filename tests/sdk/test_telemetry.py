"""Ingest of the spans and payloads that the real SDK, OpenInference and LiteLLM emit."""

import pytest

from harness import DIRECT_OPENER, AppRun, compute_total
from mock_api import (
    COMPACTION_USAGE,
    DEFAULT_USAGE,
    MESSAGE_START_USAGE,
    POST_COMPACTION_USAGE,
    RESPONSE_TEXT,
    build_usage,
)

ACTIONS = ["create", "iterate_events", "stream_helper"]
CALLS = [{"action": action} for action in ACTIONS]
COMPACTIONS = [{"action": action, "prompt": "compact", "body": {"betas": ["compact-2026-01-12"]}} for action in ACTIONS]


@pytest.fixture
def run_traced(api, server):
    def run_app(steps, *, sdk=False, openinference=False, is_async=False, **plan):
        environment = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": server.url,
            "OTEL_SERVICE_NAME": "shop",
            "ANTHROPIC_OPEN_TELEMETRY": str(sdk),
        }
        plan |= {"api": api.url, "steps": steps, "openinference": openinference, "is_async": is_async}
        return AppRun("traced.py", environment, **plan).results

    return run_app


for_each_emitter = pytest.mark.parametrize("emitter", ["sdk", "openinference"])


@for_each_emitter
@pytest.mark.parametrize("is_async", [False, True])
def test_spans_give_exact_totals(run_traced, server, emitter, is_async):
    results = run_traced([{"action": "count_tokens"}, *CALLS], is_async=is_async, **{emitter: True})

    assert results == [99] + [RESPONSE_TEXT] * 3
    assert server.get_total() == compute_total(3, [DEFAULT_USAGE] * 3)
    assert {(call["app"], call["confidence"]) for call in server.list_calls()} == {("shop", "exact")}


def test_sdk_spans_price_a_compaction_as_uncached_with_assumed_confidence(run_traced, server):
    run_traced(COMPACTIONS, sdk=True)

    # The span has one number for the whole prompt of the compaction iteration.
    prompt_tokens = (
        COMPACTION_USAGE["input_tokens"]
        + COMPACTION_USAGE["cache_creation_input_tokens"]
        + COMPACTION_USAGE["cache_read_input_tokens"]
    )
    uncached_usage = build_usage(
        uncached=prompt_tokens, write_5m=0, write_1h=0, read=0, output=COMPACTION_USAGE["output_tokens"]
    )
    assert server.get_total() == compute_total(3, [POST_COMPACTION_USAGE] * 3, [uncached_usage] * 3)
    assert {call["confidence"] for call in server.list_calls()} == {"assumed"}


def test_openinference_spans_give_a_compaction_exactly(run_traced, server):
    run_traced(COMPACTIONS, openinference=True)

    assert server.get_total() == compute_total(3, [POST_COMPACTION_USAGE] * 3, [COMPACTION_USAGE] * 3)


@for_each_emitter
def test_the_span_of_an_api_error_costs_nothing(run_traced, server, emitter):
    results = run_traced([{"action": "create", "prompt": "invalid"}], **{emitter: True})

    assert results == [{"error": "invalid_request_error"}]
    assert server.get_total() == compute_total(1)


@for_each_emitter
def test_the_span_of_an_abandoned_stream_is_an_incomplete_call(run_traced, server, emitter):
    run_traced([{"action": "close_early", "prompt": "stall"}], **{emitter: True})

    # The SDK omits the output count of `message_start`, which is only a placeholder.
    start_usage = MESSAGE_START_USAGE | {"output_tokens": 0} if emitter == "sdk" else MESSAGE_START_USAGE
    assert server.get_total() == compute_total(1, [start_usage], incomplete_count=1)


def test_a_call_with_both_kinds_of_span_counts_once(run_traced, server):
    run_traced(COMPACTIONS, sdk=True, openinference=True)

    assert server.get_total() == compute_total(3, [POST_COMPACTION_USAGE] * 3, [COMPACTION_USAGE] * 3)


def test_a_call_that_arrives_from_three_sources_counts_once(run_traced, server):
    steps = [*CALLS, *COMPACTIONS]

    run_traced(steps, sdk=True, openinference=True, hook={"url": server.url})

    assert server.get_total() == compute_total(
        6, [DEFAULT_USAGE] * 3 + [POST_COMPACTION_USAGE] * 3, [COMPACTION_USAGE] * 3
    )


def run_litellm(api, server, steps):
    environment = {"LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    return AppRun("gateway.py", environment, api=api.url, ingest=f"{server.url}/api/v1/ingest", steps=steps).results


for_each_route = pytest.mark.parametrize("native", [False, True], ids=["completion", "messages"])


@for_each_route
def test_litellm_payloads_give_exact_totals(api, server, native):
    run_litellm(api, server, [{"prompt": "hello", "native": native, "stream": stream} for stream in (False, True)])

    assert server.get_total() == compute_total(2, [DEFAULT_USAGE] * 2)


@for_each_route
def test_litellm_payloads_count_a_compaction_once(api, server, native):
    run_litellm(api, server, [{"prompt": "compact", "native": native, "stream": stream} for stream in (False, True)])

    assert server.get_total() == compute_total(2, [POST_COMPACTION_USAGE] * 2, [COMPACTION_USAGE] * 2)


def test_a_litellm_failure_costs_nothing(api, server):
    assert run_litellm(api, server, [{"prompt": "invalid"}]) == ["failed"]
    assert server.get_total() == compute_total(1)


def test_the_litellm_settings_on_the_setup_page_have_headers(server):
    # LiteLLM skips a callback without them, even where no key is needed.
    with DIRECT_OPENER.open(server.url) as response:
        settings = response.read().decode().split("callback_type: generic_api")[1].split("</pre>")[0]

    assert "headers:" in settings
