"""Builders for Messages API bodies, and conversations whose usage follows the prompt cache's rules."""

import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

Json = dict[str, Any]

OPUS = "claude-opus-5"
SONNET = "claude-sonnet-4-6"
HAIKU = "claude-haiku-4-5"
BREAKPOINT = {"type": "ephemeral"}
# The log claims more tokens than its text has, so that short prompts exceed the minimum cacheable length.
TOKENS_PER_BYTE = 2
UNCACHED_TOKENS = 3


def build_text(text: str) -> Json:
    return {"type": "text", "text": text}


def build_usage(input_tokens: int, output_tokens: int, read: int = 0, written: int = 0, ttl: str = "5m") -> Json:
    writes_by_ttl = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
    writes_by_ttl[f"ephemeral_{ttl}_input_tokens"] = written
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "cache_creation": writes_by_ttl,
    }


def build_message(name: str | None, model: str, usage: Json, **overrides: Any) -> Json:
    """Builds a response with the id `msg_{name}`, or without an id if `name` is None."""
    message: Json = {"type": "message", "role": "assistant", "model": model, "stop_reason": "end_turn", "usage": usage}
    if name is not None:
        message["id"] = f"msg_{name}"
    return message | {"content": [build_text("Done.")]} | overrides


def build_request(model: str, question: str) -> Json:
    return {"model": model, "max_tokens": 1024, "messages": [{"role": "user", "content": question}]}


def build_tool(name: str) -> Json:
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    return {"name": name, "description": f"Runs {name} for the query and returns the result.", "input_schema": schema}


def build_stream_events(message: Json) -> list[Json]:
    start: Json = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    final_usage = {"output_tokens": message["usage"]["output_tokens"]}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": build_text("")},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Done."}},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": final_usage},
        {"type": "message_stop"},
    ]


def to_event_stream(events: list[Json]) -> str:
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def count_tokens(blocks: list[Json]) -> int:
    return sum(len(json.dumps(block)) for block in blocks) * TOKENS_PER_BYTE


@dataclass
class Conversation:
    """Uses automatic caching: a call reads the previous prompt, or nothing after `invalidate_cache`."""

    name: str
    model: str
    at: datetime
    labels: Json
    system: str
    tools: list[Json] = field(default_factory=list)
    has_message_ids: bool = True
    messages: list[Json] = field(default_factory=list)
    cached_tokens: int = 0
    exchanges: list[Json] = field(default_factory=list)

    def invalidate_cache(self) -> None:
        self.cached_tokens = 0

    def send_turn(self, content: list[Json], reply: list[Json]) -> None:
        self.messages.append({"role": "user", "content": content})
        history = [block for message in self.messages for block in message["content"]]
        prompt_tokens = count_tokens([*self.tools, build_text(self.system), *history])
        written = prompt_tokens - self.cached_tokens
        usage = build_usage(UNCACHED_TOKENS, count_tokens(reply), self.cached_tokens, written)
        request = {
            "model": self.model,
            "max_tokens": 1024,
            "cache_control": BREAKPOINT,
            "tools": list(self.tools),
            "system": [build_text(self.system)],
            "messages": list(self.messages),
        }
        name = f"{self.name}_{len(self.exchanges)}" if self.has_message_ids else None
        response = build_message(name, self.model, usage, content=reply)
        timing = {"timestamp": self.at.isoformat(), "duration_ms": 1500}
        self.exchanges.append(timing | self.labels | {"request": request, "response": response})
        self.messages.append({"role": "assistant", "content": reply})
        self.cached_tokens = prompt_tokens
        self.at += timedelta(seconds=40)

    def send_text_turn(self) -> None:
        topic = f"{self.name}, step {len(self.exchanges)}"
        reply = f"Here is the answer for {topic}: the order was checked twice and the invoice is correct."
        self.send_turn([build_text(f"Please continue with {topic}.")], [build_text(reply)])
