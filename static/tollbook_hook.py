"""Records the Claude Messages calls of the `anthropic` SDK in Tollbook.

    from tollbook_hook import Tollbook
    client = Anthropic(middleware=[Tollbook("http://127.0.0.1:8787", app="my-app")])

It also works with `AsyncAnthropic`. Put it last in `middleware`, so that it sees every billed request.
Label one call with `extra_headers`: `x-tollbook-app`, `-user`, `-conversation` or `-tag-NAME`.
Errors are logged to the `tollbook` logger and never raised.

The usage of each call, without any text, is in a spool file until the server has acknowledged it.
The next process with the same server URL sends the files that remain.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import gzip
import hashlib
import ipaddress
import json
import logging
import multiprocessing.util
import os
import re
import signal
import socket
import sys
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
import uuid
import weakref
from collections.abc import AsyncIterator, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import anthropic
import httpx2
from anthropic import APIRequest, APIResponse, AsyncAPIResponse, AsyncCallNext, CallNext

__all__ = ["Tollbook"]

_LABEL_PREFIX = "x-tollbook-"
# An allowlist, so that no credential is recorded.
_RECORDED_HEADERS = ("anthropic-beta", "request-id", "anthropic-workspace-id", "x-amzn-requestid")
_REQUEST_ID_HEADERS = ("request-id", "x-amzn-requestid")
# Quotes inside a JSON string are escaped, so these patterns do not match the text of a prompt or a response.
_CACHE_MARKER = re.compile(rb'"cache_control":\s*(\{[^{}]*\})')
_BILLING_EVENT = re.compile(r'"type":\s*"(message_start|message_delta|error|fallback|server_tool_use|mcp_tool_use)"')
_BATCH_BYTES = 4 << 20
# Estimated memory of a record without its bodies.
_OVERHEAD_BYTES = 2048
# The spool files that are in memory at once.
_SPOOL_READ_COUNT = 1000
# Bounds the memory for usage when the queue is full and the spool directory is not writable.
_MAX_USAGE_RECORDS = 50_000
# Collects a burst of calls into one request.
_BATCH_DELAY_SECONDS = 0.1
_QUEUE_POLL_SECONDS = 5.0
_MIN_RETRY_DELAY_SECONDS = 0.1
_MAX_RETRY_DELAY_SECONDS = 5.0
_REQUEST_TIMEOUT_SECONDS = 30.0
_SIGNAL_REPEAT_SECONDS = 0.1

_logger = logging.getLogger("tollbook")


class Tollbook(anthropic.Middleware):
    """Sends a copy of each Messages call to the Tollbook server at `url`, in the background.

    `app`, `user`, `conversation` and `tags` label every call. `key` is a Tollbook key with the ingest or
    admin role, by default `TOLLBOOK_KEY`. Up to `queue_bytes` of calls are queued, and further ones keep
    only their usage. At exit, the process waits up to `exit_timeout` seconds for the queue to drain.
    `spool_dir` holds unsent usage; by default it is `TOLLBOOK_SPOOL_DIR`, or else `$XDG_STATE_HOME/tollbook`.
    """

    def __init__(
        self,
        url: str,
        *,
        app: str | None = None,
        user: str | None = None,
        conversation: str | None = None,
        tags: Mapping[str, str] | None = None,
        key: str | None = None,
        queue_bytes: int = 64 << 20,
        exit_timeout: float = 5.0,
        spool_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        self._labels = {"app": app, "user": user, "conversation_id": conversation}
        self._tags = dict(tags or {})
        self._settings = _QueueSettings(
            ingest_url=url.rstrip("/") + "/api/v1/ingest",
            key=(key or os.environ.get("TOLLBOOK_KEY", "")).strip(),
            capacity_bytes=queue_bytes,
            exit_timeout=exit_timeout,
            spool_directory=Path(spool_dir or _get_default_spool_directory()),
        )
        with _log_exceptions():
            _get_or_create_queue(self._settings)

    def handle(self, request: APIRequest, call_next: CallNext) -> APIResponse[Any]:
        request, recording = self._prepare_request(request)
        if recording is None:
            return call_next(request)
        with recording.record_failure():
            response = call_next(request)
        recording.record_response(response)
        return response

    async def handle_async(self, request: APIRequest, call_next: AsyncCallNext) -> AsyncAPIResponse[Any]:
        request, recording = self._prepare_request(request)
        if recording is None:
            return await call_next(request)
        with recording.record_failure():
            response = await call_next(request)
        recording.record_response(response)
        return response

    def flush(self, timeout: float = 5.0) -> bool:
        """Blocks until every finished call is sent. Returns False if `timeout` seconds elapse first."""
        queue = _queues.get((os.getpid(), self._settings))
        return queue is None or queue.flush(timeout)

    @property
    def dropped(self) -> int:
        """The number of calls that were rejected by the server, or had room in neither the queue nor the spool."""
        queue = _queues.get((os.getpid(), self._settings))
        return queue.dropped_count if queue else 0

    def _prepare_request(self, request: APIRequest) -> tuple[APIRequest, _Recording | None]:
        """Removes the label headers, and starts a recording if `request` is a Messages call."""
        with _log_exceptions():
            label_headers = {
                name: value for name, value in request.headers.items() if name.lower().startswith(_LABEL_PREFIX)
            }
            if label_headers:
                # The SDK sends a default header of the client unless it is set to `omit`.
                request = request.copy(headers={**request.headers, **dict.fromkeys(label_headers, anthropic.omit)})
            if request.method.upper() == "POST" and request.path.endswith("/v1/messages"):
                queue = _get_or_create_queue(self._settings)
                queue.start_thread()
                return request, _Recording(queue, self._merge_labels(label_headers), request.json)
        return request, None

    def _merge_labels(self, label_headers: Mapping[str, object]) -> dict[str, Any]:
        labels: dict[str, Any] = {**self._labels, "tags": dict(self._tags)}
        for header, value in label_headers.items():
            if not isinstance(value, str):
                continue
            name = header.lower().removeprefix(_LABEL_PREFIX)
            if name in ("app", "user"):
                labels[name] = value
            elif name in ("conversation", "conversation-id"):
                labels["conversation_id"] = value
            else:
                labels["tags"][name.removeprefix("tag-")] = value
        return labels


@contextmanager
def _log_exceptions() -> Iterator[None]:
    """Logs an exception instead of raising it into the app."""
    try:
        yield
    except Exception:
        _logger.exception("Tollbook could not record a call")


def _select_recorded_headers(headers: httpx2.Headers) -> dict[str, str]:
    return {name: headers[name] for name in _RECORDED_HEADERS if name in headers}


def _parse_object(text: str | bytes) -> dict[str, Any]:
    """Returns an empty dict unless `text` is a JSON object."""
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _select_fields(value: Any, fields: Mapping[str, Any]) -> Any:
    """Copies the named fields of an object. `fields` maps a name to True, or to the fields to select from its value."""
    if not isinstance(value, dict):
        return None
    return {
        name: value[name] if nested_fields is True else _select_fields(value[name], nested_fields)
        for name, nested_fields in fields.items()
        if name in value
    }


# Allowlists of the fields that identify and price a call. None of them holds text.
_MESSAGE_FIELDS = {
    **dict.fromkeys(("type", "id", "request_id", "model", "usage", "stop_reason"), True),
    "stop_details": {"category": True},
    "error": {"type": True, "details": {"error_code": True}},
}
_BLOCK_FIELDS = {"type": True, "to": {"model": True}, "trigger": {"category": True}}


def _merge_stream_events(stream: str) -> dict[str, Any]:
    """Returns the message of a complete or truncated event stream, with only the blocks that affect its price."""
    message: dict[str, Any] = {}
    blocks = []
    for line in stream.split("\n"):
        if not line.startswith("data:") or not _BILLING_EVENT.search(line):
            continue
        match _parse_object(line.removeprefix("data:")):
            case {"type": "message_start", "message": dict(start)} if not message:
                message = {**start, "stop_reason": None}
            case {"type": "message_delta"} as event:
                # The counts are cumulative, and null means unchanged.
                counts = {name: value for name, value in (event.get("usage") or {}).items() if value is not None}
                message["usage"] = {**(message.get("usage") or {}), **counts}
                if (event.get("delta") or {}).get("stop_reason"):
                    message.update(event["delta"])
            case {"type": "content_block_start", "content_block": dict(block)}:
                blocks.append(block)
                # After a fallback, `message_start` has the model that refused.
                if block.get("type") == "fallback":
                    message.update(_select_fields(block.get("to"), {"model": True}) or {})
            case {"type": "error"} as event:
                message.update(event)
    return {**message, "content": blocks} if message else {}


def _reduce_response(body: str) -> dict[str, Any] | str:
    """Returns the response without its text, or an empty string if it is not a message, an error or a stream."""
    message = _parse_object(body) or _merge_stream_events(body)
    if not message:
        return ""
    reduced: dict[str, Any] = _select_fields(message, _MESSAGE_FIELDS)
    # Without iterations, a server tool is the evidence that the usage is a sum over several model runs.
    has_iterations = bool((message.get("usage") or {}).get("iterations"))
    block_types = ("fallback",) if has_iterations else ("fallback", "server_tool_use", "mcp_tool_use")
    blocks = [block for block in message.get("content") or [] if isinstance(block, dict)]
    priced_blocks = [_select_fields(block, _BLOCK_FIELDS) for block in blocks if block.get("type") in block_types]
    if priced_blocks:
        reduced["content"] = priced_blocks
    return reduced


def _reduce_request(model: object, body: bytes) -> dict[str, Any]:
    """Keeps the model and a uniform one-hour TTL, which prices cache writes whose TTL the response omits."""
    reduced = {"model": model}
    markers = _CACHE_MARKER.findall(body)
    if markers and all(b'"1h"' in marker for marker in markers):
        reduced["cache_control"] = {"type": "ephemeral", "ttl": "1h"}
    return reduced


def _encode_json_line(exchange: Mapping[str, object]) -> bytes:
    return json.dumps(exchange, default=str).encode() + b"\n"


class _Exchange(NamedTuple):
    envelope: dict[str, Any]
    request_body: bytes
    response_body: str

    def to_json_line(self) -> bytes:
        request = self.request_body.decode(errors="replace")
        # `mcp_servers` is the only field of a request body that holds credentials.
        if "mcp_servers" in request:
            fields = _parse_object(request)
            request = json.dumps({name: value for name, value in fields.items() if name != "mcp_servers"})
        return _encode_json_line({**self.envelope, "request": request, "response": self.response_body})


class _Recording:
    """One HTTP attempt."""

    def __init__(self, queue: _UploadQueue, labels: dict[str, Any], request_json: Any) -> None:
        self.envelope: dict[str, Any] = {**labels, "timestamp": time.time(), "cut": True}
        self.response_chunks: list[bytes] = []
        self._request_json = request_json
        self._request_body = b""
        self._content_encoding = "identity"
        self._generated_id: str | None = None
        self._started_at = time.monotonic()
        self._queue = queue
        queue.open_recordings.add(self)

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Records a request that gets no response: a connection error, a timeout or a cancellation."""
        try:
            yield
        except BaseException as error:
            is_cancelled = not isinstance(error, Exception)
            if is_cancelled or isinstance(error, anthropic.APIConnectionError):
                # A request that never reached the API is not billed. Otherwise, its cost is unknown.
                if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout):
                    self.envelope["status"] = 502
                self.finish_recording()
            self._queue.open_recordings.discard(self)
            raise

    def record_response(self, response: APIResponse[Any] | AsyncAPIResponse[Any]) -> None:
        with _log_exceptions():
            http_response = response.http_response
            url = http_response.request.url
            self._request_body = http_response.request.content
            self.envelope.update(
                url=f"{url.scheme}://{url.netloc.decode()}{url.path}",
                status=http_response.status_code,
                request_headers=_select_recorded_headers(http_response.request.headers),
                response_headers=_select_recorded_headers(http_response.headers),
            )
            try:
                self.response_chunks.append(http_response.content)
            except httpx2.ResponseNotRead:
                self._wrap_stream(http_response)
            else:
                self.envelope["cut"] = False
                self.finish_recording()

    def finish_recording(self) -> None:
        """Further calls have no effect."""
        if self in self._queue.open_recordings:
            # In this order, a signal handler that interrupts it finds the recording in the set or in the queue.
            self.enqueue_snapshot()
            self._queue.open_recordings.discard(self)

    def enqueue_snapshot(self) -> None:
        """Enqueues the current state. The server merges the snapshots of one attempt by their ids."""
        with _log_exceptions():
            request_body = self._request_body or json.dumps(self._request_json, default=str).encode()
            response_body = self._decode_response()
            reduced_response = _reduce_response(response_body)
            envelope = {**self.envelope, "duration_ms": self._get_elapsed_ms()}
            self._assign_missing_id(envelope, reduced_response)
            model = self._request_json.get("model") if isinstance(self._request_json, Mapping) else None
            usage = {**envelope, "request": _reduce_request(model, request_body), "response": reduced_response}
            self._queue.enqueue_call(_Exchange(envelope, request_body, response_body), _encode_json_line(usage))

    def _assign_missing_id(self, envelope: dict[str, Any], reduced_response: dict[str, Any] | str) -> None:
        """Without an id, the server would merge identical parallel attempts, and not the copies of one attempt."""
        headers = envelope.get("response_headers", {})
        has_message_id = isinstance(reduced_response, dict) and reduced_response.get("id")
        if not (self._generated_id or has_message_id or any(headers.get(name) for name in _REQUEST_ID_HEADERS)):
            self._generated_id = f"tollbook_{uuid.uuid4().hex}"
        if self._generated_id:
            envelope["request_id"] = self._generated_id
            # The API's id, if it arrives after a snapshot, would replace the id that the snapshot has.
            envelope["response_headers"] = {name: headers[name] for name in headers if name not in _REQUEST_ID_HEADERS}

    def _wrap_stream(self, http_response: httpx2.Response) -> None:
        self.envelope["first_byte_ms"] = self._get_elapsed_ms()
        self._content_encoding = http_response.headers.get("content-encoding", "identity")
        http_response.stream = _RecordingStream(http_response.stream, self)
        # Finishes a stream that is garbage-collected without being closed.
        weakref.finalize(http_response.stream, self.finish_recording).atexit = False

    def _get_elapsed_ms(self) -> int:
        return round((time.monotonic() - self._started_at) * 1000)

    def _decode_response(self) -> str:
        """Decodes up to the first error, because the first events of a truncated stream carry usage."""
        headers = {"content-encoding": self._content_encoding}
        response = httpx2.Response(200, headers=headers, content=iter(self.response_chunks))
        decoded = bytearray()
        with suppress(httpx2.DecodingError):
            for chunk in response.iter_bytes():
                decoded += chunk
        return decoded.decode(errors="replace")


class _RecordingStream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Records each chunk when the app reads it, without read-ahead or buffering."""

    def __init__(self, stream: Any, recording: _Recording) -> None:
        self._stream = stream
        self._recording = recording

    @property
    def elapsed(self) -> object:
        """`httpx2.Response.elapsed` reads this attribute of its stream."""
        return getattr(self._stream, "elapsed", None)

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._stream:
            self._recording.response_chunks.append(chunk)
            yield chunk
        self._recording.envelope["cut"] = False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._recording.response_chunks.append(chunk)
            yield chunk
        self._recording.envelope["cut"] = False

    def close(self) -> None:
        self._recording.finish_recording()
        self._stream.close()

    async def aclose(self) -> None:
        self._recording.finish_recording()
        await self._stream.aclose()


class _NoRedirectHandler(urllib.request.HTTPRedirectHandler):
    """urllib would follow a redirect with a GET, which loses the body and forwards the key."""

    def redirect_request(self, *_args: object, **_kwargs: object) -> None:
        return None


def _is_loopback_host(host: str) -> bool:
    """Includes `0.0.0.0` and `::`, as a connection to either reaches this machine."""
    if host == "localhost" or host.endswith(".localhost"):
        return True
    try:
        # `inet_aton` also parses short forms such as `127.1`.
        address = ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except (OSError, ValueError):
        return False
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


class _UploadError(Exception):
    """The server has not acknowledged a batch."""

    def __init__(self, reason: str, status: int | None = None) -> None:
        super().__init__(reason)
        self.status = status


def _post_batch(ingest_url: str, key: str, body: bytes) -> list[dict[str, Any]]:
    """Returns the records that the server rejected."""
    headers = {"content-type": "application/x-ndjson", "content-encoding": "gzip"}
    if key:
        headers["authorization"] = f"Bearer {key}"
    try:
        url = urllib.parse.urlsplit(ingest_url)
        host = (url.hostname or "").removesuffix(".")
        proxy_handler = urllib.request.ProxyHandler({} if _is_loopback_host(host) else None)
        # Some resolvers send a subdomain of `localhost` to DNS. Over HTTPS, the certificate identifies the server.
        if url.scheme == "http" and host.endswith(".localhost"):
            headers["host"] = url.netloc
            url = url._replace(netloc=f"localhost:{url.port or 80}")
        opener = urllib.request.build_opener(proxy_handler, _NoRedirectHandler)
        request = urllib.request.Request(url.geturl(), body, headers)
        try:
            response = opener.open(request, timeout=_REQUEST_TIMEOUT_SECONDS)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            status = response.status
            summary = _parse_object(response.read())
    except Exception as error:
        # The error for an invalid header value quotes it.
        raise _UploadError("`key` is not a valid header value" if "Bearer" in str(error) else str(error)) from None
    # The status is 400 when every record is rejected.
    if status in (200, 400) and "accepted" in summary and isinstance(rejections := summary.get("rejected"), list):
        return rejections
    if status in (401, 403):
        raise _UploadError("the server requires a key with the ingest or admin role; set `key` or TOLLBOOK_KEY")
    if status == 200:
        raise _UploadError("`url` does not point to a Tollbook server")
    raise _UploadError(f"the server responded with status {status}", status)


def _get_default_spool_directory() -> str:
    state_directory = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(state_directory):
        state_directory = os.path.expanduser("~/.local/state")
    return os.environ.get("TOLLBOOK_SPOOL_DIR") or os.path.join(state_directory, "tollbook")


class _Spool:
    """The usage of unacknowledged calls for one server, one immutable file per call.

    Any process may send and delete any file without a lock, because the server deduplicates calls.
    """

    def __init__(self, directory: Path, ingest_url: str) -> None:
        self.directory = directory.absolute()
        self._prefix = f"hook-{hashlib.sha256(ingest_url.encode()).hexdigest()[:16]}-"

    def generate_file_name(self) -> str:
        return f"{self._prefix}{uuid.uuid4().hex}.jsonl"

    def write_file(self, name: str, line: bytes) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with open(self.directory / name, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(line)
        except OSError:
            self.delete_file(name)
            raise

    def read_files(self, max_count: int, excluded_names: Container[str] = ()) -> dict[str, bytes]:
        lines_by_name: dict[str, bytes] = {}
        with suppress(OSError), os.scandir(self.directory) as entries:
            for entry in entries:
                if len(lines_by_name) == max_count:
                    break
                if not entry.name.startswith(self._prefix) or entry.name in excluded_names:
                    continue
                # Another process can delete the file, or be writing it.
                with suppress(OSError):
                    if entry.is_file(follow_symlinks=False) and (line := Path(entry).read_bytes()).endswith(b"\n"):
                        lines_by_name[entry.name] = line
        return lines_by_name

    def delete_file(self, name: str) -> bool:
        try:
            (self.directory / name).unlink(missing_ok=True)
        except OSError:
            return False
        return True


class _QueueSettings(NamedTuple):
    ingest_url: str
    key: str
    capacity_bytes: int
    exit_timeout: float
    spool_directory: Path


@dataclass
class _Record:
    """A call in the queue."""

    file_name: str
    usage_line: bytes
    is_spooled: bool
    # None if only the usage is kept.
    exchange: _Exchange | None = None

    def estimate_size_bytes(self) -> int:
        body_bytes = len(self.exchange.request_body) + len(self.exchange.response_body) if self.exchange else 0
        return _OVERHEAD_BYTES + body_bytes

    def to_json_line(self) -> bytes:
        return self.exchange.to_json_line() if self.exchange else self.usage_line


class _UploadQueue:
    """A bounded queue of records for one server, and the thread that uploads them."""

    def __init__(self, settings: _QueueSettings) -> None:
        self.open_recordings: set[_Recording] = set()
        self.dropped_count = 0
        self._settings = settings
        self._spool = _Spool(settings.spool_directory, settings.ingest_url)
        self._spool_error: OSError | None = None
        self._pid = os.getpid()
        # By file name, in upload order. Includes the batch in flight.
        self._records: dict[str, _Record] = {}
        # The size of the records with an exchange, and the number of the others.
        self._exchange_bytes = 0
        self._usage_record_count = 0
        self._reduced_count = 0
        # While these differ, the spool can have files that are not in `_records`.
        self._requested_scan_count = 0
        self._completed_scan_count = 0
        self._is_flush_requested = False
        self._is_failing = False
        self._is_thread_started = False
        self._finalizer: multiprocessing.util.Finalize[None] | None = None
        # Its lock must be reentrant, because the garbage collector or a signal handler can enqueue at any point.
        self._condition = threading.Condition()

    def register_finalizer(self) -> None:
        # Unlike `atexit`, this also runs when a `multiprocessing` child exits. A child clears it at startup.
        if self._finalizer is None or not self._finalizer.still_active():
            self._finalizer = multiprocessing.util.Finalize(None, self.flush_at_exit, exitpriority=0)

    def start_thread(self) -> None:
        """Further calls have no effect. The first is deferred until needed, as threads make `fork` unsafe."""
        with self._condition:
            if not self._is_thread_started:
                threading.Thread(target=self._run_upload_loop, name="tollbook", daemon=True).start()
                self._is_thread_started = True

    def resume_spool(self) -> None:
        """Starts to upload the files that other processes have left."""
        if self._spool.read_files(1, self._records):
            self.start_thread()
            with self._condition:
                self._requested_scan_count += 1
                self._condition.notify_all()

    def enqueue_call(self, exchange: _Exchange, usage_line: bytes) -> None:
        # The parent process records a stream that was open during a fork.
        if os.getpid() != self._pid:
            return
        record = _Record(self._spool.generate_file_name(), usage_line, is_spooled=True, exchange=exchange)
        with self._condition:
            self._condition.notify_all()
            try:
                self._spool.write_file(record.file_name, usage_line)
            except OSError as error:
                self._spool_error = error
                record.is_spooled = False
            if self._exchange_bytes + record.estimate_size_bytes() <= self._settings.capacity_bytes:
                self._add_record(record)
                return
            record.exchange = None
            is_dropped = not record.is_spooled and self._usage_record_count >= _MAX_USAGE_RECORDS
            if record.is_spooled:
                self._requested_scan_count += 1
            elif not is_dropped:
                self._add_record(record)
        if is_dropped:
            self._report_dropped_calls(1, f"the queue is full and `spool_dir` is not writable: {self._spool_error}")
        else:
            self._report_reduced_call("the queue is full (`queue_bytes`)")

    def flush(self, timeout: float) -> bool:
        with self._condition:
            self._request_flush()
            return self._condition.wait_for(self._is_drained, timeout)

    def flush_at_exit(self) -> None:
        for recording in list(self.open_recordings):
            recording.enqueue_snapshot()
        # Includes the files of child processes. Python 3.12 cannot start a thread at exit.
        with suppress(RuntimeError):
            self.resume_spool()
        with self._condition:
            self._request_flush()
            self._condition.wait_for(self._can_exit, self._settings.exit_timeout)
            if self._is_drained():
                return
            lost_count = sum(not record.is_spooled for record in list(self._records.values()))
        outcome = f"the next start sends their usage from {self._spool.directory}"
        if lost_count:
            outcome = f"{lost_count} are lost, because `spool_dir` is not writable: {self._spool_error}"
        _logger.warning("Tollbook could not send all queued calls before the process exited; %s", outcome)

    def _request_flush(self) -> None:
        self._is_flush_requested = True
        self._condition.notify_all()

    def _is_drained(self) -> bool:
        return not self._records and self._completed_scan_count == self._requested_scan_count

    def _can_exit(self) -> bool:
        """A failing server delays the exit only if the queue has something that the spool does not."""
        if self._is_failing and self._exchange_bytes == 0:
            return all(record.is_spooled for record in list(self._records.values()))
        return self._is_drained()

    def _add_record(self, record: _Record) -> None:
        self._records[record.file_name] = record
        if record.exchange:
            self._exchange_bytes += record.estimate_size_bytes()
        else:
            self._usage_record_count += 1

    def _remove_record(self, record: _Record) -> None:
        del self._records[record.file_name]
        if record.exchange:
            self._exchange_bytes -= record.estimate_size_bytes()
        else:
            self._usage_record_count -= 1

    def _report_dropped_calls(self, call_count: int, reason: str) -> None:
        with self._condition:
            previous_total = self.dropped_count
            new_total = previous_total + call_count
            self.dropped_count = new_total
        # Logging only when the total reaches a power of two bounds the log volume.
        if new_total.bit_length() > previous_total.bit_length():
            _logger.warning("Tollbook dropped calls (%d in total): %s", new_total, reason)

    def _report_reduced_call(self, reason: str) -> None:
        self._reduced_count += 1
        if self._reduced_count.bit_count() == 1:
            _logger.warning("Tollbook keeps only the usage of calls (%d in total): %s", self._reduced_count, reason)

    def _sleep_unless_flushed(self, seconds: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._is_flush_requested, seconds)
            self._is_flush_requested = False

    def _run_upload_loop(self) -> None:
        retry_delay = _MIN_RETRY_DELAY_SECONDS
        while True:
            while self._is_drained():
                with self._condition:
                    # The timeout covers a record that the garbage collector enqueues just before this wait.
                    self._condition.wait_for(lambda: not self._is_drained(), _QUEUE_POLL_SECONDS)
                self._sleep_unless_flushed(_BATCH_DELAY_SECONDS)
            error = None
            try:
                self._load_spool_files()
                self._upload_records(self._select_batch())
            except Exception as caught:
                error = str(caught)
            if error is not None and not self._is_failing:
                _logger.warning("Tollbook is not available; calls stay queued for a retry: %s", error)
            with self._condition:
                self._is_failing = error is not None
                self._condition.notify_all()
            if self._is_failing:
                self._sleep_unless_flushed(retry_delay)
                retry_delay = min(retry_delay * 2, _MAX_RETRY_DELAY_SECONDS)
            else:
                retry_delay = _MIN_RETRY_DELAY_SECONDS

    def _load_spool_files(self) -> None:
        scan_count = self._requested_scan_count
        max_count = _SPOOL_READ_COUNT - self._usage_record_count
        if scan_count == self._completed_scan_count or max_count <= 0:
            return
        lines_by_name = self._spool.read_files(max_count, self._records)
        with self._condition:
            for name, line in lines_by_name.items():
                if name not in self._records:
                    self._add_record(_Record(name, line, is_spooled=True))
            if len(lines_by_name) < max_count:
                self._completed_scan_count = scan_count

    def _select_batch(self) -> list[_Record]:
        """Moves the batch to the back of the queue, so that a batch that always fails blocks no other."""
        batch = []
        batch_bytes = 0
        with self._condition:
            for record in list(self._records.values()):
                if batch_bytes >= _BATCH_BYTES:
                    break
                batch.append(record)
                batch_bytes += record.estimate_size_bytes()
                self._records[record.file_name] = self._records.pop(record.file_name)
        return batch

    def _upload_records(self, records: list[_Record]) -> None:
        """Removes the records that the server acknowledges, and raises if any remain."""
        if not records:
            return
        body = gzip.compress(b"".join(record.to_json_line() for record in records), compresslevel=1)
        try:
            rejections = _post_batch(self._settings.ingest_url, self._settings.key, body)
        except _UploadError as error:
            if error.status != 413 or (len(records) == 1 and not records[0].exchange):
                raise
            self._upload_in_smaller_parts(records)
            return
        if rejections:
            self._report_dropped_calls(len(rejections), rejections[0]["error"])
        deletions = [self._spool.delete_file(record.file_name) for record in records if record.is_spooled]
        with self._condition:
            for record in records:
                self._remove_record(record)
            # A further scan would find the same files again.
            if not all(deletions):
                self._completed_scan_count = self._requested_scan_count

    def _upload_in_smaller_parts(self, records: list[_Record]) -> None:
        if len(records) == 1:
            with self._condition:
                self._remove_record(records[0])
                records[0].exchange = None
                self._add_record(records[0])
            self._report_reduced_call("the server responded with status 413")
            self._upload_records(records)
            return
        middle = len(records) // 2
        try:
            self._upload_records(records[:middle])
        except _UploadError as error:
            # A record that is too large even without its bodies does not block the others.
            if error.status == 413:
                self._upload_records(records[middle:])
            raise
        self._upload_records(records[middle:])


# Hooks with equal settings share a queue, so that an app can create a hook for each conversation.
# The key includes the process id, because a forked child inherits no threads.
_queues: dict[tuple[int, _QueueSettings], _UploadQueue] = {}


def _get_or_create_queue(settings: _QueueSettings) -> _UploadQueue:
    _signal_handler.install_handler()
    queue_key = (os.getpid(), settings)
    if queue_key not in _queues:
        _queues.setdefault(queue_key, _UploadQueue(settings)).resume_spool()
    _queues[queue_key].register_finalizer()
    return _queues[queue_key]


def _is_multiprocessing_child() -> bool:
    # Unlike `parent_process()`, the name is already set while a spawned child imports the main module.
    return multiprocessing.current_process().name != "MainProcess"


class _SignalHandler(int):
    """Flushes the queues before a signal's default action terminates the process.

    It is an `int` equal to `SIG_DFL`, so the `signal` module reports `SIG_DFL` in its place, and an app that inspects
    or chains the previous handler behaves as without the hook. Only `_signal` installs and returns it unconverted.
    """

    _SIGNALS = () if sys.platform == "win32" else (signal.SIGTERM, signal.SIGHUP)
    _is_installed = False
    _is_terminating = False
    _wakeup_fd: int | None = None
    _thread_state = threading.local()

    def __call__(self, signal_number: int, _frame: object) -> None:
        if self._is_terminating:
            return
        self._is_terminating = True
        try:
            for (pid, _), queue in list(_queues.items()):
                if pid == os.getpid():
                    queue.flush_at_exit()
        finally:
            signal.signal(signal_number, signal.SIG_DFL)
            os.kill(os.getpid(), signal_number)

    def install_handler(self) -> None:
        """Has an effect once per process, on the main thread, for the signals that have their default action."""
        if self._is_installed or not self._SIGNALS or threading.current_thread() is not threading.main_thread():
            return
        self._is_installed = True
        # Only the main interpreter can set handlers.
        with suppress(ValueError):
            for signal_number in self._SIGNALS:
                if signal.getsignal(signal_number) is signal.SIG_DFL:
                    _signal.signal(signal_number, self)
            if _is_multiprocessing_child():
                self._start_repeater()

    def register_fork_handlers(self) -> None:
        if self._SIGNALS:
            os.register_at_fork(
                before=self._block_signals, after_in_parent=self._unblock_signals, after_in_child=self._reset_child
            )

    def _start_repeater(self) -> None:
        """Python misses a signal that arrives just before a blocking call, which would hang `Pool.terminate()`."""
        read_fd, write_fd = os.pipe()
        os.set_blocking(write_fd, False)
        previous_fd = signal.set_wakeup_fd(write_fd, warn_on_full_buffer=False)
        if previous_fd == -1:
            self._wakeup_fd = write_fd
        else:
            signal.set_wakeup_fd(previous_fd)
            os.close(write_fd)
        threading.Thread(target=self._repeat_signals, args=(read_fd,), name="tollbook-signals", daemon=True).start()

    def _repeat_signals(self, read_fd: int) -> None:
        with open(read_fd, "rb", buffering=0) as pipe:
            while received := pipe.read(1):
                if _signal.getsignal(received[0]) is self:
                    time.sleep(_SIGNAL_REPEAT_SECONDS)
                    signal.pthread_kill(threading.main_thread().ident or 0, received[0])

    def _block_signals(self) -> None:
        """A forked child discards a signal that reaches a Python handler before `fork` returns."""
        self._thread_state.signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._SIGNALS)

    def _unblock_signals(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._thread_state.signal_mask)

    def _reset_child(self) -> None:
        """A child keeps the default actions until it uses the hook."""
        for signal_number in self._SIGNALS:
            if _signal.getsignal(signal_number) is self:
                signal.signal(signal_number, signal.SIG_DFL)
        if self._wakeup_fd is not None and (current_fd := signal.set_wakeup_fd(-1)) != self._wakeup_fd:
            signal.set_wakeup_fd(current_fd)
        self._wakeup_fd = None
        self._is_installed = False
        self._is_terminating = False
        self._unblock_signals()


_signal_handler = _SignalHandler(signal.SIG_DFL)
_signal_handler.register_fork_handlers()
# On import, because an app may create its hooks only on other threads, which cannot install a handler.
if not _is_multiprocessing_child():
    _signal_handler.install_handler()
