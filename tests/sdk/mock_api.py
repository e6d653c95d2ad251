"""A mock Messages API on loopback. Keywords in the last message of a request select the response."""

import gzip
import itertools
import json
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

MODEL = "claude-opus-5"
FALLBACK_MODEL = "claude-sonnet-4-6"
RESPONSE_TEXT = "Grüße"


def build_usage(uncached, write_5m, write_1h, read, output):
    return {
        "input_tokens": uncached,
        "cache_creation_input_tokens": write_5m + write_1h,
        "cache_creation": {"ephemeral_5m_input_tokens": write_5m, "ephemeral_1h_input_tokens": write_1h},
        "cache_read_input_tokens": read,
        "output_tokens": output,
    }


# All nonzero token counts are distinct, so swapped fields change the totals.
DEFAULT_USAGE = build_usage(uncached=13, write_5m=1_201, write_1h=2_003, read=30_011, output=457)
COMPACTION_USAGE = build_usage(uncached=101, write_5m=5_003, write_1h=0, read=150_001, output=3_511)
POST_COMPACTION_USAGE = build_usage(uncached=181, write_5m=3_607, write_1h=0, read=0, output=811)
# The usage in a stream's `message_start` event.
MESSAGE_START_USAGE = {**DEFAULT_USAGE, "output_tokens": 1}

ERRORS = {"invalid": (400, "invalid_request_error"), "overloaded": (529, "overloaded_error")}


def build_error_body(error_type):
    return {"type": "error", "error": {"type": error_type, "message": "simulated error"}}


def build_message(request_number, keywords):
    content: list[dict[str, Any]] = [{"type": "text", "text": RESPONSE_TEXT}]
    usage = DEFAULT_USAGE
    overrides: dict[str, Any] = {}
    if "search" in keywords:
        content.insert(0, {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {"query": "hello"}})
        usage = {**usage, "server_tool_use": {"web_search_requests": 2}, "inference_geo": "us"}
    if "fallback" in keywords:
        trigger = {"type": "refusal", "category": "cyber"}
        content.insert(0, {"type": "fallback", "to": {"model": FALLBACK_MODEL}, "trigger": trigger})
        refused_iteration = {"type": "message", "model": MODEL, **usage, "output_tokens": 0}
        usage = {**usage, "iterations": [refused_iteration, {"type": "fallback_message", **usage}]}
        overrides = {"model": FALLBACK_MODEL}
    if "no_ttl" in keywords:
        usage = {**usage, "cache_creation": None}
    if "negative_usage" in keywords:
        usage = {**usage, "input_tokens": -1}
    if "refusal" in keywords:
        usage = {**usage, "output_tokens": 0}
        overrides = {"stop_reason": "refusal", "stop_details": {"category": "bio", "explanation": "simulated"}}
    if "compact" in keywords:
        content.insert(0, {"type": "compaction", "content": "A summary."})
        iterations = [{"type": "compaction", **COMPACTION_USAGE}, {"type": "message", **POST_COMPACTION_USAGE}]
        usage = {**POST_COMPACTION_USAGE, "iterations": iterations}
    return {
        "id": f"msg_{request_number}",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": content,
        "stop_reason": "end_turn",
        "stop_sequence": None,
        "usage": {**usage, "service_tier": "standard"},
        **overrides,
    }


def generate_events(message):
    # As in recorded traffic, `message_start` has the usage of the compaction iteration, if there is one.
    first_usage = COMPACTION_USAGE if message["content"][0]["type"] == "compaction" else DEFAULT_USAGE
    start_usage = {**first_usage, "output_tokens": MESSAGE_START_USAGE["output_tokens"], "service_tier": "standard"}
    start_message: dict[str, Any] = {
        **message,
        "model": MODEL,
        "content": [],
        "stop_reason": None,
        "stop_details": None,
    }
    yield {"type": "message_start", "message": {**start_message, "usage": start_usage}}
    for index, block in enumerate(message["content"]):
        empty_fields = {"text": ""} if block["type"] == "text" else {"content": None}
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty_fields}}
        yield {"type": "content_block_delta", "index": index, "delta": {**block, "type": f"{block['type']}_delta"}}
        yield {"type": "content_block_stop", "index": index}
    delta_usage = {
        name: count for name, count in message["usage"].items() if name not in ("cache_creation", "service_tier")
    }
    delta = {name: value for name, value in message.items() if name.startswith("stop_")}
    yield {"type": "message_delta", "delta": delta, "usage": delta_usage}
    yield {"type": "message_stop"}


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a free port for the duration of a `with` block."""

    # The listen backlog, for parallel requests.
    request_queue_size = 64

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.shutdown_event = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown_event.set()
        self.shutdown()
        self.server_close()


class BaseHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Any

    def handle(self):
        # Some tests disconnect deliberately.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def read_body(self):
        if "content-length" in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        body = b""
        while chunk_size := int(self.rfile.readline(), 16):
            body += self.rfile.read(chunk_size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_json(self, status, value, headers=None):
        body = json.dumps(value).encode()
        headers = headers or {}
        if "content-encoding" in headers:
            body = gzip.compress(body)
        self.send_head(status, {"content-type": "application/json", "content-length": len(body), **headers})
        self.wfile.write(body)


class MessagesHandler(BaseHandler):
    def do_POST(self):
        request = json.loads(self.read_body())
        request_number = next(self.server.request_numbers)
        request_headers = {name.lower(): value for name, value in self.headers.items()}
        self.server.requests.append((request_headers, request))
        content = request["messages"][-1]["content"]
        keywords = (content if isinstance(content, str) else content[-1]["text"]).split()
        headers = {"request-id": f"req_{request_number}", "retry-after-ms": 1}
        if "gzip" in keywords:
            headers["content-encoding"] = "gzip"
        if "flaky" in keywords and self.headers["x-stainless-retry-count"] == "0":
            keywords = ["overloaded"]

        if "/count_tokens" in self.path:
            self.send_json(200, {"input_tokens": 99})
        elif keywords[0] in ERRORS:
            status, error_type = ERRORS[keywords[0]]
            self.send_json(status, build_error_body(error_type), headers)
        elif request.get("stream"):
            self.send_stream(generate_events(build_message(request_number, keywords)), headers, keywords)
        elif "stall" in keywords:
            self.server.shutdown_event.wait()
        else:
            self.send_json(200, build_message(request_number, keywords), headers)

    def send_stream(self, events, headers, keywords):
        self.send_head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked", **headers})
        compressor = zlib.compressobj(wbits=31) if "gzip" in keywords else None
        if "stall" in keywords or "stream_error" in keywords:
            # Up to the first text delta.
            events = list(events)[:3]
        if "stream_error" in keywords:
            events.append(build_error_body("overloaded_error"))
        for event in events:
            data = f"event: {event['type']}\ndata: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
            self.send_chunk(compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH) if compressor else data)
        if "stall" in keywords:
            # A hook or proxy that buffered the stream would now block the app.
            self.server.shutdown_event.wait()
        if compressor:
            self.send_chunk(compressor.flush())
        self.send_chunk(b"")

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class MockApi(LoopbackServer):
    def __init__(self):
        super().__init__(MessagesHandler)
        self.request_numbers = itertools.count(1)
        self.requests = []
