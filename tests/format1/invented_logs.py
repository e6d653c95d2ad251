"""The invented logs of the fixture: calls of every log format, in November and December 2026."""

import json
from datetime import datetime, timedelta
from typing import Any

from messages import (
    HAIKU,
    OPUS,
    SONNET,
    Conversation,
    Json,
    build_message,
    build_request,
    build_stream_events,
    build_text,
    build_tool,
    build_usage,
    to_event_stream,
)

POLICY = "Answer questions about orders, invoices and refunds. Check each order before a refund. " * 7


def parse_time(time: str) -> datetime:
    """Parses `MM-DDTHH:MM` as a UTC time in 2026."""
    return datetime.fromisoformat(f"2026-{time}:00+00:00")


def build_exchange(time: str, response: Any, **fields: Any) -> Json:
    return {"timestamp": parse_time(time).isoformat(), "app": "shop", "response": response} | fields


def build_exchanges() -> list[Json]:
    care = {"user": "u7", "tags": {"team": "care", "env": "prod"}}
    growth = {"user": "zoë", "tags": {"team": "growth"}}
    refusal = {"content": [], "stop_reason": "refusal", "stop_details": {"type": "refusal", "category": "cyber"}}
    fault = "messages.1.content.0.compaction.citations: Extra inputs are not permitted"
    error = {"type": "error", "error": {"type": "invalid_request_error", "message": fault}}
    advisor_usage = build_usage(3000, 300) | {
        "iterations": [
            build_usage(1000, 100) | {"type": "message"},
            build_usage(50_000, 1000) | {"type": "advisor_message", "model": OPUS},
            build_usage(2000, 200) | {"type": "message"},
        ]
    }
    fallback = {"type": "fallback", "to": {"model": OPUS}, "trigger": {"type": "refusal", "category": "cyber"}}
    fallback_usage = build_usage(1000, 200) | {
        "iterations": [
            build_usage(1000, 0) | {"type": "message", "model": "claude-fable-5"},
            build_usage(1000, 200) | {"type": "fallback_message", "model": OPUS},
        ]
    }
    search_usage = build_usage(1000, 100) | {"server_tool_use": {"web_search_requests": 3}}
    stream = build_stream_events(build_message("stream", SONNET, build_usage(20, 80, 4000, 5000, "1h")))
    truncated = build_stream_events(build_message("truncated", HAIKU, build_usage(30, 50)))[:3]
    fast_usage = build_usage(1000, 500) | {"speed": "fast", "inference_geo": "us"}
    vertex_url = f"https://example.com/v1/projects/p/locations/europe-west1/publishers/anthropic/models/{HAIKU}:predict"
    return [
        build_exchange("11-03T09:00", build_message("response_only", OPUS, build_usage(1000, 100)), **care),
        build_exchange(
            "11-03T09:05",
            build_message("with_request", OPUS, build_usage(12, 40)),
            request=build_request(OPUS, "Where is my order?"),
            request_id="req_with_request",
            **growth,
        ),
        build_exchange("11-10T18:20", to_event_stream(stream), duration_ms=2400, first_byte_ms=300, **care),
        build_exchange("11-10T18:25", to_event_stream(truncated), cut=True),
        build_exchange("11-17T12:00", error, status=400, request=build_request(OPUS, "Go on."), request_id="req_400"),
        build_exchange("11-17T12:10", build_message("refusal", OPUS, build_usage(700, 0), **refusal), **growth),
        build_exchange("11-30T23:40", build_message("list_price", SONNET, build_usage(4000, 400)), **care),
        build_exchange("12-01T00:10", build_message("discounted", SONNET, build_usage(4000, 400)), **care),
        build_exchange("12-02T08:00", build_message("advisor", SONNET, advisor_usage), **growth),
        build_exchange("12-02T08:30", build_message("fallback", OPUS, fallback_usage, content=[fallback])),
        build_exchange("12-02T09:00", build_message("web_search", SONNET, search_usage), **care),
        build_exchange("12-03T10:00", build_message("alias", "support-prod", build_usage(2000, 150)), **care),
        build_exchange(
            "12-03T10:02",
            build_message("alias_in_request", OPUS, build_usage(2100, 160)),
            request=build_request("support-prod", "Is the deployment up?"),
        ),
        build_exchange("12-03T10:05", build_message("unpriced", "claude-next", build_usage(5000, 500)), **growth),
        build_exchange("12-03T10:10", build_message("fast", "claude-opus-5-5", fast_usage), app=None),
        build_exchange("12-03T10:15", build_message("vertex", HAIKU, build_usage(900, 90)), url=vertex_url),
        build_exchange("12-04T07:00", build_message("reused", HAIKU, build_usage(100, 10)), app="gateway"),
        build_exchange("12-04T07:01", build_message("reused", HAIKU, build_usage(200, 10)), app="gateway"),
    ]


def build_calls_without_ids(labels: Json, input_tokens: int) -> list[Json]:
    """Builds each combination of with and without a timestamp, and with and without a request."""
    request = {"request": build_request(OPUS, f"Question {input_tokens}")}
    timestamp = {"timestamp": parse_time("12-05T11:00").isoformat()}
    variants: list[Json] = [{}, request, timestamp, timestamp | request]
    return [
        labels | variant | {"response": build_message(None, OPUS, build_usage(input_tokens + index, 30))}
        for index, variant in enumerate(variants)
    ]


def build_tool_loop() -> list[Json]:
    """Has no conversation id, crosses the end of November, and grows to 25 message blocks."""
    labels = {"app": "agent", "user": "u8", "tags": {"team": "platform", "env": "prod"}}
    tools = [build_tool("read_file"), build_tool("search")]
    conversation = Conversation("loop", OPUS, parse_time("11-30T23:57"), labels, POLICY, tools)
    content = [build_text("Find out why the build fails.")]
    for step in range(9):
        if step == 7:
            tools.append(build_tool("edit_file"))
            conversation.invalidate_cache()
        tool_use = {"type": "tool_use", "id": f"toolu_{step}", "name": "search", "input": {"query": f"error {step}"}}
        conversation.send_turn(content, [build_text(f"Step {step}."), tool_use])
        content = [{"type": "tool_result", "tool_use_id": f"toolu_{step}", "content": f"Line {step} has an error."}]
    return conversation.exchanges


def build_expiring_conversation() -> list[Json]:
    labels = {"app": "support", "user": "u7", "conversation_id": "ticket-81", "tags": {"team": "care"}}
    conversation = Conversation("ticket_81", SONNET, parse_time("12-07T14:00"), labels, POLICY)
    for step in range(4):
        if step == 2:
            conversation.at += timedelta(minutes=12)
            conversation.invalidate_cache()
        conversation.send_text_turn()
    return conversation.exchanges


def build_conversation_without_any_id() -> list[Json]:
    conversation = Conversation("draft", OPUS, parse_time("11-20T16:00"), {"app": "mail"}, POLICY)
    conversation.has_message_ids = False
    for _ in range(3):
        conversation.send_text_turn()
    return conversation.exchanges


def build_conversation_with_clock() -> list[Json]:
    labels = {"app": "support", "user": "u9", "conversation_id": "ticket-82", "tags": {"team": "care"}}
    conversation = Conversation("ticket_82", OPUS, parse_time("12-08T10:10"), labels, POLICY)
    for minute in range(10, 13):
        conversation.system = f"It is 10:{minute} now. {POLICY}"
        conversation.invalidate_cache()
        conversation.send_text_turn()
    return conversation.exchanges


def build_compacted_conversation() -> list[Json]:
    labels = {"app": "research", "conversation_id": "study 5/β"}
    conversation = Conversation("study", OPUS, parse_time("12-09T09:00"), labels, POLICY)
    conversation.send_text_turn()
    conversation.send_text_turn()
    summary = {"type": "compaction", "content": "The study compared three suppliers."}
    conversation.send_turn([build_text("Compare the offers.")], [summary, build_text("The second is cheapest.")])
    response = conversation.exchanges[-1]["response"]
    compaction_usage = response["usage"] | {"type": "compaction", "output_tokens": 140}
    message_usage = build_usage(3, 100, 0, 1400)
    response["usage"] = message_usage | {"iterations": [compaction_usage, message_usage | {"type": "message"}]}
    conversation.messages = conversation.messages[-1:]
    conversation.cached_tokens = 1400
    conversation.send_text_turn()
    edit = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 2000}}
    for exchange in conversation.exchanges:
        exchange["request"]["context_management"] = {"edits": [edit]}
    return conversation.exchanges


def build_batch_results() -> list[Json]:
    message = build_message("batch", SONNET, build_usage(6000, 700))
    return [
        {"custom_id": "a", "result": {"type": "succeeded", "message": message}},
        {"custom_id": "b", "result": {"type": "expired"}},
    ]


def build_bedrock_logs() -> list[Json]:
    envelope = {"schemaType": "ModelInvocationLog", "modelId": f"eu.anthropic.{SONNET}"}
    invocation = {
        "timestamp": "2026-11-12T10:00:00Z",
        "requestId": "bedrock-invoke",
        "input": {"inputBodyJson": build_request(SONNET, "Translate the invoice.")},
        "output": {"outputBodyJson": build_message("bdrk_invoke", SONNET, build_usage(15, 60))},
    }
    usage = {"inputTokens": 7, "outputTokens": 90, "cacheReadInputTokens": 8000, "cacheWriteInputTokens": 500}
    converse = {
        "timestamp": "2026-12-12T10:00:00Z",
        "requestId": "bedrock-converse",
        "output": {"outputBodyJson": {"stopReason": "end_turn", "usage": usage}},
    }
    return [envelope | invocation, envelope | converse]


def build_har() -> Json:
    body = {"text": json.dumps(build_request(HAIKU, "Name this file."))}
    message = build_message("har", HAIKU, build_usage(11, 9))
    entry = {
        "startedDateTime": "2026-11-13T10:00:00Z",
        "request": {"method": "POST", "url": "https://example.com/v1/messages", "headers": [], "postData": body},
        "response": {"status": 200, "content": {"text": json.dumps(message)}},
    }
    return {"log": {"entries": [entry]}}


def to_attributes(values: Json) -> list[Json]:
    return [
        {"key": key, "value": {"stringValue" if isinstance(value, str) else "intValue": value}}
        for key, value in values.items()
    ]


def to_unix_nanos(time: str) -> str:
    return str(int(parse_time(time).timestamp()) * 10**9)


def build_spans() -> Json:
    genai = {
        "gen_ai.operation.name": "chat",
        "gen_ai.response.model": OPUS,
        "gen_ai.response.id": "msg_genai",
        "gen_ai.conversation.id": "trace-1",
        "gen_ai.usage.input_tokens": 8507,
        "gen_ai.usage.output_tokens": 90,
        "gen_ai.usage.cache_read.input_tokens": 8000,
        "gen_ai.usage.cache_write.input_tokens": 500,
    }
    openinference = {
        "openinference.span.kind": "LLM",
        "llm.model_name": OPUS,
        "llm.token_count.prompt": 14,
        "input.value": json.dumps(build_request(OPUS, "Classify the ticket.")),
        "output.value": json.dumps(build_message("openinference", OPUS, build_usage(14, 25))),
    }
    spans = [
        {"spanId": "ab01", "startTimeUnixNano": to_unix_nanos("11-14T10:00"), "attributes": to_attributes(genai)},
        {
            "spanId": "ab02",
            "startTimeUnixNano": to_unix_nanos("12-14T10:00"),
            "attributes": to_attributes(openinference),
        },
    ]
    resource = {"attributes": to_attributes({"service.name": "traced", "team": "insights"})}
    return {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}


def build_litellm_payloads() -> list[Json]:
    usage = {"prompt_tokens": 3200, "completion_tokens": 70, "prompt_tokens_details": {"cached_tokens": 3000}}
    metadata = {"usage_object": usage, "user_api_key_alias": "gateway", "user_api_key_team_alias": "growth"}
    timing = {"startTime": parse_time("12-15T10:00").timestamp()}
    return [timing | {"id": "chatcmpl-1", "call_type": "acompletion", "model": OPUS, "metadata": metadata}]


def build_claude_code_events() -> Json:
    session = {"session.id": "session-events", "user.email": "dev@example.com"}
    request = {"event.name": "api_request", "model": OPUS, "input_tokens": 7, "output_tokens": 90}
    events: dict[str, Json] = {
        "12-16T10:00": request | {"request_id": "req_event", "cache_creation_tokens": 9000},
        "12-16T10:01": {"event.name": "compaction", "pre_tokens": 9100, "post_tokens": 2000},
        "12-16T10:02": request | {"cache_creation_tokens": 2000},
    }
    records = [
        {"timeUnixNano": to_unix_nanos(time), "attributes": to_attributes(session | event)}
        for time, event in events.items()
    ]
    resource = {"attributes": to_attributes({"service.name": "claude-code"})}
    return {"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]}


def build_transcript() -> list[Json]:
    def build_line(time: str, fields: Json) -> Json:
        return {"sessionId": "session-1", "cwd": "/projects/shop", "timestamp": parse_time(time).isoformat()} | fields

    def build_reply(name: str, usage: Json) -> Json:
        return {"type": "assistant", "requestId": f"req_{name}", "message": build_message(name, OPUS, usage)}

    boundary = {"type": "system", "subtype": "compact_boundary", "uuid": "boundary-1"}
    return [
        build_line("11-25T15:00", {"type": "user", "message": {"role": "user", "content": "Fix the tests."}}),
        build_line("11-25T15:01", build_reply("transcript_0", build_usage(4, 300, 0, 90_000, "1h"))),
        build_line("11-25T15:02", build_reply("transcript_1", build_usage(4, 500, 90_000, 70_000, "1h"))),
        build_line("11-25T15:03", build_reply("subagent", build_usage(4, 200, 0, 8000)) | {"agentId": "agent-1"}),
        build_line("11-25T15:04", boundary | {"compactMetadata": {"preTokens": 160_500, "postTokens": 12_000}}),
        build_line("11-25T15:05", build_reply("transcript_2", build_usage(4, 100, 0, 12_000, "1h"))),
    ]


def build_log_files() -> dict[str, list[Json]]:
    """Returns the records of each file, by its path under `logs/`."""
    conversations = build_tool_loop() + build_expiring_conversation() + build_conversation_without_any_id()
    return {
        "plain/exchanges.jsonl": build_exchanges(),
        "plain/conversations.jsonl": conversations,
        "plain/without_ids.jsonl": build_calls_without_ids({"app": "shop", "tags": {"team": "care"}}, 300),
        "plain/bedrock.jsonl": build_bedrock_logs(),
        "plain/browser.har": [build_har()],
        "plain/spans.json": [build_spans()],
        "plain/litellm.jsonl": build_litellm_payloads(),
        "plain/claude_code_events.json": [build_claude_code_events()],
        "plain/transcript.jsonl": build_transcript(),
        "without_app.jsonl": build_calls_without_ids({}, 400),
        "batch_results.jsonl": build_batch_results(),
        "kept_text.jsonl": build_conversation_with_clock() + build_compacted_conversation(),
    }
