// Records the Claude Messages calls of `@anthropic-ai/sdk` in Tollbook.
//
//   import { tollbook } from "./tollbook-hook.mjs";
//   const client = new Anthropic({ middleware: [tollbook("http://127.0.0.1:8787", { app: "my-app" })] });
//
// Put it last in `middleware`, so that it sees every billed request.
// Label one call with its `headers`: `x-tollbook-app`, `-user`, `-conversation` or `-tag-NAME`.
// Errors are logged with `console.warn` and never thrown.
// Await the hook's `flush()` at the end of a serverless function.
//
// The usage of each call, without any text, is in a spool file until the server has acknowledged it.
// The next process with the same server URL sends the files that remain.

import { createHash, randomUUID } from "node:crypto";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import { promisify } from "node:util";
import { MessageChannel, Worker, isMainThread, receiveMessageOnPort } from "node:worker_threads";
import zlib from "node:zlib";

/**
 * @typedef {object} Options
 * @property {string} [app] Labels every call, as do `user`, `conversation` and `tags`.
 * @property {string} [user]
 * @property {string} [conversation]
 * @property {Record<string, string>} [tags]
 * @property {string} [key] A Tollbook key with the ingest or admin role; by default `TOLLBOOK_KEY`.
 * @property {number} [queueBytes] Queue capacity, beyond which calls keep only their usage; by default 64 MiB.
 * @property {number} [exitTimeout] Milliseconds to wait at exit for the queue to drain; by default 5,000.
 * @property {string} [spoolDir] Holds unsent usage; by default `TOLLBOOK_SPOOL_DIR`, or `$XDG_STATE_HOME/tollbook`.
 */

/**
 * @typedef {object} Controls
 * @property {(timeout?: number) => Promise<boolean>} flush Resolves to true once every finished call is sent, or to
 *   false if `timeout` milliseconds (by default 5,000) elapse first.
 * @property {() => number} dropped The number of calls that were rejected by the server, or had room in neither the
 *   queue nor the spool.
 */

/**
 * @typedef {object} QueueSettings
 * @property {string} ingestUrl
 * @property {string} key
 * @property {number} capacityBytes
 * @property {number} exitTimeout
 * @property {string} spoolDirectory
 */

/**
 * @typedef {object} QueueRecord A call in the queue.
 * @property {string} fileName
 * @property {string} usageLine
 * @property {boolean} isSpooled
 * @property {Exchange} [exchange] Absent if only the usage is kept.
 */

/** @typedef {{envelope: Record<string, any>, requestBody: string, responseBody: string}} Exchange */
/** @typedef {{status?: number, text: string}} PostResult Without `status`, `text` describes the network error. */
/** @typedef {{[name: string]: true | FieldSelection}} FieldSelection */

const LABEL_PREFIX = "x-tollbook-";
// An allowlist, so that no credential is recorded.
const RECORDED_HEADERS = ["anthropic-beta", "request-id", "anthropic-workspace-id", "x-amzn-requestid"];
const MESSAGES_URL = /^[^?]*\/v1\/messages(\?|$)/;
const CONNECT_ERROR_CODE = /^(ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|UND_ERR_CONNECT_TIMEOUT)$/;
const REQUEST_ID_HEADERS = ["request-id", "x-amzn-requestid"];
// Matches the host of a parsed URL. It includes `0.0.0.0` and `::`, as a connection to either reaches this machine.
const LOOPBACK_HOST = /^((.*\.)?localhost\.?|127(\.\d+){3}|0\.0\.0\.0|\[::(1|ffff:7f\w\w:\w+)?\])$/;
// Quotes inside a JSON string are escaped, so these patterns do not match the text of a prompt or a response.
const CACHE_MARKER = /"cache_control":\s*\{[^{}]*\}/g;
const BILLING_EVENT = /"type":\s*"(message_start|message_delta|error|fallback|server_tool_use|mcp_tool_use)"/;
/**
 * Allowlists of the fields that identify and price a call. None of them holds text.
 * @type {FieldSelection}
 */
const MESSAGE_FIELDS = {
  type: true,
  id: true,
  request_id: true,
  model: true,
  usage: true,
  stop_reason: true,
  stop_details: { category: true },
  error: { type: true, details: { error_code: true } },
};
/** @type {FieldSelection} */
const BLOCK_FIELDS = { type: true, to: { model: true }, trigger: { category: true } };
const BATCH_BYTES = 4 << 20;
const GZIP_OPTIONS = { level: zlib.constants.Z_BEST_SPEED };
// Estimated memory of a record without its bodies.
const OVERHEAD_BYTES = 2048;
// The spool files that are in memory at once.
const SPOOL_READ_COUNT = 1000;
// Bounds the memory for usage when the queue is full and the spool directory is not writable.
const MAX_USAGE_RECORDS = 50_000;
// Collects a burst of calls into one request.
const BATCH_DELAY_MS = 100;
const MIN_RETRY_DELAY_MS = 100;
const MAX_RETRY_DELAY_MS = 5000;
// A `fetch` in flight keeps the process alive, so this also bounds how long a hung server delays its exit.
const REQUEST_TIMEOUT_MS = 10_000;
// The longest delay of the app's own signal listeners.
const SIGNAL_LISTENER_TIMEOUT_MS = 1000;
/** @type {NodeJS.Signals[]} */
const TERMINATION_SIGNALS = process.platform === "win32" ? [] : ["SIGTERM", "SIGINT", "SIGHUP"];
// Marks the signal listeners of every copy of this module.
const HOOK_LISTENER = Symbol.for("tollbook.signalListener");

/**
 * Hooks with equal settings share a queue, so that an app can create a hook for each conversation.
 * @type {Map<string, UploadQueue>}
 */
const queues = new Map();
/**
 * Cancels a stream that is garbage-collected without being closed.
 * @type {FinalizationRegistry<() => void>}
 */
const streamFinalizer = new FinalizationRegistry((cancel) => cancel());

/**
 * Middleware that sends a copy of each Messages call to the Tollbook server at `url`, in the background.
 * @param {string | URL} url
 * @param {Options} [options]
 * @returns {import("@anthropic-ai/sdk").Middleware & Controls}
 */
export function tollbook(url, options = {}) {
  const queue = getOrCreateQueue(url, options);

  /** @type {import("@anthropic-ai/sdk").Middleware} */
  const middleware = async (request, next) => {
    // A copy, because the SDK reuses the headers for a retry.
    const headers = new Headers(request.headers);
    const labels = extractLabels(headers, options);
    const isMessagesCall = request.method?.toUpperCase() === "POST" && MESSAGES_URL.test(request.url);
    if (!isMessagesCall) return next({ ...request, headers });

    installSignalListeners();
    const recording = new Recording(queue, { ...labels, request_headers: selectRecordedHeaders(headers) }, request);
    const response = await next({ ...request, headers }).catch((error) => {
      // A request that never reached the API is not billed. Otherwise, its cost is unknown.
      if (CONNECT_ERROR_CODE.test(error?.cause?.code)) recording.envelope.status = 502;
      recording.finishRecording();
      throw error;
    });
    try {
      return recording.wrapResponse(response, request.signal);
    } catch (error) {
      console.warn(`Tollbook could not record a call: ${error}`);
      return response;
    }
  };
  return Object.assign(middleware, {
    flush: (timeout = 5000) => queue.flush(timeout),
    dropped: () => queue.droppedCount,
  });
}

/**
 * @param {string | URL} url
 * @param {Options} options
 */
function getOrCreateQueue(url, options) {
  const { key = process.env.TOLLBOOK_KEY ?? "", queueBytes = 64 << 20, exitTimeout = 5000, spoolDir } = options;
  const settings = {
    ingestUrl: `${String(url).replace(/\/+$/, "")}/api/v1/ingest`,
    key: key.trim(),
    capacityBytes: queueBytes,
    exitTimeout,
    spoolDirectory: path.resolve(spoolDir || process.env.TOLLBOOK_SPOOL_DIR || getDefaultSpoolDirectory()),
  };
  if (queues.size === 0) installExitListeners();
  return queues.getOrInsertComputed(JSON.stringify(settings), () => new UploadQueue(settings));
}

function getDefaultSpoolDirectory() {
  const stateDirectory = process.env.XDG_STATE_HOME ?? "";
  if (path.isAbsolute(stateDirectory)) return path.join(stateDirectory, "tollbook");
  try {
    return path.join(os.homedir(), ".local/state/tollbook");
  } catch {
    // A container can run as a user without a home directory.
    return path.join(os.tmpdir(), `tollbook-${process.getuid?.()}`);
  }
}

function installExitListeners() {
  process.on("beforeExit", () => {
    for (const queue of queues.values()) void queue.flushBeforeExit();
  });
  // Also emitted for `process.exit()` and for an uncaught exception.
  process.on("exit", () => {
    for (const queue of queues.values()) queue.flushAtExit();
  });
}

let areSignalListenersInstalled = false;

/** Has an effect once, on the main thread. Each listener runs once, and the signal then has its usual effect. */
function installSignalListeners() {
  if (areSignalListenersInstalled || !isMainThread) return;
  areSignalListenersInstalled = true;
  for (const signal of TERMINATION_SIGNALS) installSignalListener(signal);
  // A listener does not keep the event loop alive, so a pending signal needs one more iteration.
  process.once("beforeExit", () => setImmediate(() => {}));
}

/** @param {NodeJS.Signals} signal */
function installSignalListener(signal) {
  // A `once` listener of the app that runs before this one is no longer in the list.
  let hasAppListenerRun = false;
  process.on("removeListener", (eventName, removedListener) => {
    if (eventName !== signal || HOOK_LISTENER in removedListener) return;
    hasAppListenerRun = true;
    process.nextTick(() => (hasAppListenerRun = false));
  });
  const listener = () => {
    // Libraries such as `signal-exit` count the listeners, so this one is first and removes itself.
    process.off(signal, listener);
    if (hasAppListenerRun || process.listeners(signal).some((other) => !(HOOK_LISTENER in other))) {
      for (const queue of queues.values()) queue.flushBeforeAppListeners();
      return;
    }
    for (const queue of queues.values()) queue.flushAtExit();
    if (process.listenerCount(signal) === 0) process.kill(process.pid, signal);
  };
  process.prependListener(signal, Object.assign(listener, { [HOOK_LISTENER]: true }));
}

/** @param {Headers} headers */
function selectRecordedHeaders(headers) {
  const names = RECORDED_HEADERS.filter((name) => headers.has(name));
  return Object.fromEntries(names.map((name) => [name, headers.get(name)]));
}

/**
 * Removes the label headers from `headers`, and returns the hook's labels overridden by them.
 * @param {Headers} headers
 * @param {Options} options
 */
function extractLabels(headers, { app, user, conversation, tags }) {
  const labels = { app, user, conversation_id: conversation, tags: { ...tags } };
  const labelHeaders = [...headers].filter(([header]) => header.startsWith(LABEL_PREFIX));
  for (const [header, value] of labelHeaders) {
    const name = header.slice(LABEL_PREFIX.length);
    if (name === "app" || name === "user") labels[name] = value;
    else if (name === "conversation" || name === "conversation-id") labels.conversation_id = value;
    else labels.tags[name.replace(/^tag-/, "")] = value;
    headers.delete(header);
  }
  return labels;
}

/**
 * Returns undefined unless `text` is a JSON object.
 * @param {string} text
 * @returns {Record<string, any> | undefined}
 */
function parseObject(text) {
  try {
    return text.trimStart().startsWith("{") ? JSON.parse(text) : undefined;
  } catch {
    return undefined;
  }
}

/**
 * @param {any} value
 * @param {FieldSelection} fields
 * @returns {Record<string, any> | null}
 */
function selectFields(value, fields) {
  if (typeof value !== "object" || value === null) return null;
  /** @type {Record<string, any>} */
  const selected = {};
  for (const [name, nestedFields] of Object.entries(fields)) {
    if (name in value) selected[name] = nestedFields === true ? value[name] : selectFields(value[name], nestedFields);
  }
  return selected;
}

/**
 * Returns the message of a complete or truncated event stream, with only the blocks that affect its price.
 * @param {string} stream
 * @returns {Record<string, any> | undefined}
 */
function mergeStreamEvents(stream) {
  /** @type {Record<string, any> | undefined} */
  let message;
  const blocks = [];
  for (const line of stream.split("\n")) {
    if (!line.startsWith("data:") || !BILLING_EVENT.test(line)) continue;
    const event = parseObject(line.slice("data:".length));
    if (event?.type === "message_start") {
      message ??= { ...event.message, stop_reason: null };
    } else if (event?.type === "message_delta") {
      // The counts are cumulative, and null means unchanged.
      const counts = Object.entries(event.usage ?? {}).filter(([, value]) => value !== null);
      message = { ...message, usage: { ...message?.usage, ...Object.fromEntries(counts) } };
      if (event.delta?.stop_reason) Object.assign(message, event.delta);
    } else if (event?.type === "content_block_start") {
      const block = event.content_block;
      blocks.push(block);
      // After a fallback, `message_start` has the model that refused.
      if (block?.type === "fallback" && block.to?.model) message = { ...message, model: block.to.model };
    } else if (event?.type === "error") {
      message = { ...message, ...event };
    }
  }
  return message && { ...message, content: blocks };
}

/**
 * Returns the response without its text, or undefined if it is not a message, an error or a stream.
 * @param {string} body
 */
function reduceResponse(body) {
  const message = parseObject(body) ?? mergeStreamEvents(body);
  if (!message) return undefined;
  const reduced = selectFields(message, MESSAGE_FIELDS) ?? {};
  // Without iterations, a server tool is the evidence that the usage is a sum over several model runs.
  const blockTypes = message.usage?.iterations?.length ? ["fallback"] : ["fallback", "server_tool_use", "mcp_tool_use"];
  const blocks = Array.isArray(message.content) ? message.content : [];
  const pricedBlocks = blocks.filter((block) => blockTypes.includes(block?.type));
  if (pricedBlocks.length > 0) reduced.content = pricedBlocks.map((block) => selectFields(block, BLOCK_FIELDS));
  return reduced;
}

/**
 * Keeps the model and a uniform one-hour TTL, which prices cache writes whose TTL the response omits.
 * @param {string} body
 */
function reduceRequest(body) {
  const markers = body.match(CACHE_MARKER) ?? [];
  const isOneHour = markers.length > 0 && markers.every((marker) => marker.includes('"1h"'));
  return { model: parseObject(body)?.model, cache_control: isOneHour ? { type: "ephemeral", ttl: "1h" } : undefined };
}

/** @param {QueueRecord} record */
function encodeRecord({ exchange, usageLine }) {
  if (!exchange) return usageLine;
  let request = exchange.requestBody;
  // `mcp_servers` is the only field of a request body that holds credentials.
  if (request.includes("mcp_servers")) request = JSON.stringify({ ...parseObject(request), mcp_servers: undefined });
  return `${JSON.stringify({ ...exchange.envelope, request, response: exchange.responseBody })}\n`;
}

/** @param {QueueRecord} record */
function estimateSizeBytes({ exchange }) {
  return OVERHEAD_BYTES + (exchange ? exchange.requestBody.length + exchange.responseBody.length : 0);
}

function generateHexId() {
  return randomUUID().replaceAll("-", "");
}

/** One HTTP attempt. */
class Recording {
  #startedAt = performance.now();
  /** @type {string | undefined} */
  #generatedId;
  #responseBody = "";
  #requestBody;
  #queue;
  #url;

  /**
   * @param {UploadQueue} queue
   * @param {object} envelope
   * @param {{url: string, body?: unknown}} request
   */
  constructor(queue, envelope, { url, body }) {
    /** @type {Record<string, any>} */
    this.envelope = { ...envelope, timestamp: Date.now(), cut: true };
    this.#queue = queue;
    this.#url = url;
    this.#requestBody = typeof body === "string" ? body : "";
    queue.openRecordings.add(this);
  }

  /**
   * Returns a response that records each chunk when the app reads it, without read-ahead or buffering.
   * @param {Response} response
   * @param {AbortSignal | null} [signal]
   */
  wrapResponse(response, signal) {
    // On Bedrock and Vertex, only the final URL contains the region.
    this.#url = response.url || this.#url;
    this.envelope.status = response.status;
    this.envelope.response_headers = selectRecordedHeaders(response.headers);
    this.envelope.first_byte_ms = this.#getElapsedMs();
    if (!response.body) {
      this.finishRecording();
      return response;
    }
    const reader = response.body.getReader();
    const decoder = new TextDecoder();
    /** @param {unknown} [reason] */
    const cancel = (reason) => {
      this.finishRecording();
      return reader.cancel(reason).catch(() => {});
    };
    /** @param {ReadableStreamDefaultController<Uint8Array>} controller */
    const pull = async (controller) => {
      const { done, value } = await reader.read().catch((error) => {
        this.finishRecording();
        throw error;
      });
      if (done) {
        this.finishRecording({ isTruncated: false });
        controller.close();
      } else {
        this.#responseBody += decoder.decode(value, { stream: true });
        controller.enqueue(value);
      }
    };
    const body = new ReadableStream({ pull, cancel }, { highWaterMark: 0 });
    signal?.addEventListener("abort", () => this.finishRecording(), { once: true });
    streamFinalizer.register(body, cancel);
    return Object.defineProperty(new Response(body, response), "url", { value: response.url });
  }

  /** Enqueues the recording. Further calls have no effect. */
  finishRecording({ isTruncated = true } = {}) {
    if (!this.#queue.openRecordings.delete(this)) return;
    this.envelope.cut = isTruncated;
    this.enqueueSnapshot();
  }

  /** Enqueues the current state. The server merges the snapshots of one attempt by their ids. */
  enqueueSnapshot() {
    try {
      const { origin, pathname } = new URL(this.#url);
      const envelope = { ...this.envelope, url: origin + pathname, duration_ms: this.#getElapsedMs() };
      const reducedResponse = reduceResponse(this.#responseBody);
      this.#assignMissingId(envelope, reducedResponse?.id);
      const usage = { ...envelope, request: reduceRequest(this.#requestBody), response: reducedResponse ?? "" };
      const exchange = { envelope, requestBody: this.#requestBody, responseBody: this.#responseBody };
      this.#queue.enqueueCall(exchange, `${JSON.stringify(usage)}\n`);
    } catch (error) {
      console.warn(`Tollbook could not record a call: ${error}`);
    }
  }

  /**
   * Without an id, the server would merge identical parallel attempts, and not the copies of one attempt.
   * @param {Record<string, any>} envelope
   * @param {string | undefined} messageId
   */
  #assignMissingId(envelope, messageId) {
    const headers = { ...envelope.response_headers };
    const hasApiId = messageId || REQUEST_ID_HEADERS.some((name) => headers[name]);
    if (!hasApiId) this.#generatedId ??= `tollbook_${generateHexId()}`;
    if (!this.#generatedId) return;
    // The API's id, if it arrives after a snapshot, would replace the id that the snapshot has.
    for (const name of REQUEST_ID_HEADERS) delete headers[name];
    envelope.response_headers = headers;
    envelope.request_id = this.#generatedId;
  }

  #getElapsedMs() {
    return Math.round(performance.now() - this.#startedAt);
  }
}

/**
 * @typedef {object} PostRequest
 * @property {string} url
 * @property {boolean} isLoopback
 * @property {Record<string, string>} headers
 * @property {Uint8Array<ArrayBuffer>} body
 */

/**
 * Follows no redirect. It uses only globals, because a worker evaluates its source.
 * @param {PostRequest} request
 * @param {AbortSignal} [signal] Absent in a worker.
 * @returns {Promise<PostResult>}
 */
async function postBatch({ url, isLoopback, headers, body }, signal) {
  try {
    if (!isLoopback) {
      const response = await fetch(url, { method: "POST", headers, body, signal, redirect: "manual" });
      return { status: response.status, text: await response.text() };
    }
    // `fetch` and the global agents can have a proxy. Some resolvers send a subdomain of `localhost` to DNS.
    const { protocol, hostname, host } = new URL(url);
    const http = protocol === "https:" ? process.getBuiltinModule("https") : process.getBuiltinModule("http");
    const agent = new http.Agent({ proxyEnv: {} });
    const target = hostname.includes("localhost") ? { hostname: "localhost", servername: hostname } : {};
    /** @type {import("node:http").IncomingMessage} */
    const response = await new Promise((resolve, reject) => {
      const options = { ...target, method: "POST", headers: { ...headers, host }, agent, signal };
      const request = http.request(url, options, resolve).on("error", reject);
      // A background upload does not delay `beforeExit`, from which `exitTimeout` is measured.
      if (signal) request.on("socket", (socket) => socket.unref());
      request.end(body);
    });
    return { status: response.statusCode, text: Buffer.concat(await response.toArray()).toString() };
  } catch (error) {
    const text = String(error instanceof Error && error.cause ? error.cause : error);
    // The error for an invalid header value quotes it.
    return { text: text.includes("Bearer") ? "`key` is not a valid header value" : text };
  }
}

/**
 * Posts from a worker and blocks this thread, for the events after which the event loop does not run.
 * @param {PostRequest} request
 * @param {number} timeout
 * @returns {PostResult}
 */
function postBatchSync(request, timeout) {
  const source = `
    const { request, port, doneFlag } = process.getBuiltinModule("worker_threads").workerData;
    (${postBatch})(request).then((result) => {
      port.postMessage(result);
      Atomics.store(doneFlag, 0, 1);
      Atomics.notify(doneFlag, 0);
    });`;
  const { port1: resultPort, port2: port } = new MessageChannel();
  const doneFlag = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  try {
    // The other options of the process could make the worker run the app's preloaded modules.
    const nodeOptions = [...process.execArgv, ...(process.env.NODE_OPTIONS ?? "").split(" ")];
    const execArgv = nodeOptions.filter((option) => option === "--use-env-proxy");
    const options = { eval: true, execArgv, env: { ...process.env, NODE_OPTIONS: "" } };
    const worker = new Worker(source, { ...options, workerData: { request, port, doneFlag }, transferList: [port] });
    worker.on("error", () => {});
    Atomics.wait(doneFlag, 0, 0, timeout);
    const result = receiveMessageOnPort(resultPort)?.message;
    void worker.terminate();
    return result ?? { text: "the request timed out" };
  } catch (error) {
    return { text: String(error) };
  }
}

/** @param {PostResult} result */
function describeFailure({ status, text }) {
  if (status === 401 || status === 403) {
    return "the server requires a key with the ingest or admin role; set `key` or TOLLBOOK_KEY";
  }
  if (status === 200) return "`url` does not point to a Tollbook server";
  return status ? `the server responded with status ${status}` : text;
}

/**
 * The usage of unacknowledged calls for one server, one immutable file per call.
 * Any process may send and delete any file without a lock, because the server deduplicates calls.
 */
class Spool {
  #prefix;

  /**
   * @param {string} directory
   * @param {string} ingestUrl
   */
  constructor(directory, ingestUrl) {
    this.directory = directory;
    this.#prefix = `hook-${createHash("sha256").update(ingestUrl).digest("hex").slice(0, 16)}-`;
  }

  generateFileName() {
    return `${this.#prefix}${generateHexId()}.jsonl`;
  }

  /**
   * @param {string} name
   * @param {string} line
   */
  writeFile(name, line) {
    fs.mkdirSync(this.directory, { recursive: true, mode: 0o700 });
    try {
      fs.writeFileSync(path.join(this.directory, name), line, { flag: "wx", mode: 0o600 });
    } catch (error) {
      this.deleteFile(name);
      throw error;
    }
  }

  /**
   * @param {number} maxCount
   * @param {Map<string, unknown>} excludedNames
   */
  readFiles(maxCount, excludedNames) {
    /** @type {QueueRecord[]} */
    const records = [];
    let entries;
    try {
      entries = fs.opendirSync(this.directory);
      for (let entry = entries.readSync(); entry && records.length < maxCount; entry = entries.readSync()) {
        if (!entry.isFile() || !entry.name.startsWith(this.#prefix) || excludedNames.has(entry.name)) continue;
        // Another process can delete the file, or be writing it.
        const usageLine = this.#readFile(entry.name);
        if (usageLine?.endsWith("\n")) records.push({ fileName: entry.name, usageLine, isSpooled: true });
      }
    } catch {
      // The directory does not exist before the first call.
    }
    entries?.closeSync();
    return records;
  }

  /**
   * Returns false if the file remains.
   * @param {string} name
   */
  deleteFile(name) {
    try {
      fs.unlinkSync(path.join(this.directory, name));
      return true;
    } catch (error) {
      return /** @type {NodeJS.ErrnoException} */ (error).code === "ENOENT";
    }
  }

  /** @param {string} name */
  #readFile(name) {
    try {
      return fs.readFileSync(path.join(this.directory, name), "utf8");
    } catch {
      return undefined;
    }
  }
}

/** A bounded queue of records for one server. Its batch and retry delays never keep the process alive. */
class UploadQueue {
  /** @type {Set<Recording>} */
  openRecordings = new Set();
  droppedCount = 0;
  /**
   * By file name, in upload order. Includes the batch in flight.
   * @type {Map<string, QueueRecord>}
   */
  #records = new Map();
  // The size of the records with an exchange, and the number of the others.
  #exchangeBytes = 0;
  #usageRecordCount = 0;
  #reducedCount = 0;
  // Halved by each 413, and doubled by each full batch that is acknowledged.
  #maxBatchCount = Infinity;
  // Whether the spool can have files that are not in `#records`.
  #needsSpoolScan = false;
  #spoolError = "";
  #isFailing = false;
  #hasExitTimedOut = false;
  /** @type {Promise<void> | undefined} */
  #uploadTask;
  #interruptSleep = () => {};
  #requestController = new AbortController();
  #settings;
  #spool;

  /** @param {QueueSettings} settings */
  constructor(settings) {
    this.#settings = settings;
    this.#spool = new Spool(settings.spoolDirectory, settings.ingestUrl);
    this.#resumeSpool();
  }

  /**
   * @param {Exchange} exchange
   * @param {string} usageLine
   */
  enqueueCall(exchange, usageLine) {
    /** @type {QueueRecord} */
    const record = { fileName: this.#spool.generateFileName(), usageLine, isSpooled: true, exchange };
    try {
      this.#spool.writeFile(record.fileName, usageLine);
    } catch (error) {
      this.#spoolError = `\`spoolDir\` is not writable: ${error}`;
      record.isSpooled = false;
    }
    if (this.#exchangeBytes + estimateSizeBytes(record) <= this.#settings.capacityBytes) {
      this.#addRecord(record);
    } else if (record.isSpooled || this.#usageRecordCount < MAX_USAGE_RECORDS) {
      if (record.isSpooled) this.#needsSpoolScan = true;
      else this.#addRecord({ ...record, exchange: undefined });
      this.#reportReducedCall("the queue is full (`queueBytes`)");
    } else {
      this.#reportDroppedCalls(1, `the queue is full and ${this.#spoolError}`);
    }
    this.#uploadTask ??= this.#uploadUntilDrained();
  }

  /**
   * @param {number} timeout
   * @returns {Promise<boolean>}
   */
  async flush(timeout) {
    if (!this.#uploadTask) return true;
    this.#interruptSleep();
    const { promise: timedOut, resolve } = Promise.withResolvers();
    const timer = setTimeout(resolve, timeout);
    await Promise.race([this.#uploadTask, timedOut]);
    clearTimeout(timer);
    return this.#isDrained();
  }

  /** Flushing schedules work on the event loop, so `beforeExit` is emitted again afterwards. */
  async flushBeforeExit() {
    for (const recording of this.openRecordings) recording.finishRecording();
    // Retries delay the exit only if the queue has something that the spool does not.
    const hasOnlySpooledUsage = this.#records.values().every((record) => record.isSpooled && !record.exchange);
    if (this.#hasExitTimedOut || hasOnlySpooledUsage) return;
    if (!(await this.flush(this.#settings.exitTimeout))) {
      this.#hasExitTimedOut = true;
      this.#requestController.abort();
    }
  }

  flushAtExit() {
    for (const recording of this.openRecordings) recording.finishRecording();
    if (!this.#hasExitTimedOut) {
      // Includes the files of child processes and workers.
      this.#resumeSpool();
      this.#flushSync(this.#settings.exitTimeout);
    }
    if (this.#isDrained()) return;
    const lostCount = [...this.#records.values()].filter((record) => !record.isSpooled).length;
    let outcome = `the next start sends their usage from ${this.#spool.directory}`;
    if (lostCount > 0) outcome = `${lostCount} are lost, because ${this.#spoolError}`;
    console.warn(`Tollbook could not send all queued calls before the process exited; ${outcome}`);
  }

  /** The app's listener may terminate the process without an `exit` event, or let the open calls finish. */
  flushBeforeAppListeners() {
    for (const recording of this.openRecordings) {
      if (recording.envelope.status) recording.enqueueSnapshot();
    }
    this.#flushSync(Math.min(this.#settings.exitTimeout, SIGNAL_LISTENER_TIMEOUT_MS));
  }

  /**
   * Stops at the first failure.
   * @param {number} timeout
   */
  #flushSync(timeout) {
    const deadline = performance.now() + timeout;
    while (performance.now() < deadline) {
      const batch = this.#selectBatch();
      if (batch.length === 0) return;
      const body = zlib.gzipSync(batch.map(encodeRecord).join(""), GZIP_OPTIONS);
      if (!this.#applyResult(batch, postBatchSync(this.#buildRequest(body), deadline - performance.now()))) return;
    }
  }

  /** Starts to upload the files that other processes have left. */
  #resumeSpool() {
    if (this.#spool.readFiles(1, this.#records).length === 0) return;
    this.#needsSpoolScan = true;
    this.#uploadTask ??= this.#uploadUntilDrained();
  }

  #isDrained() {
    return this.#records.size === 0 && !this.#needsSpoolScan;
  }

  /** @param {QueueRecord} record */
  #addRecord(record) {
    this.#records.set(record.fileName, record);
    if (record.exchange) this.#exchangeBytes += estimateSizeBytes(record);
    else this.#usageRecordCount += 1;
  }

  /**
   * Returns false if a synchronous flush has already removed the record.
   * @param {string} fileName
   */
  #removeRecord(fileName) {
    const record = this.#records.get(fileName);
    if (!record) return false;
    if (record.exchange) this.#exchangeBytes -= estimateSizeBytes(record);
    else this.#usageRecordCount -= 1;
    return this.#records.delete(fileName);
  }

  /**
   * @param {number} callCount
   * @param {string} reason
   */
  #reportDroppedCalls(callCount, reason) {
    const previousTotal = this.droppedCount;
    this.droppedCount += callCount;
    // Logging only when the total reaches a power of two bounds the log volume.
    if (Math.clz32(this.droppedCount) < Math.clz32(previousTotal)) {
      console.warn(`Tollbook dropped calls (${this.droppedCount} in total): ${reason}`);
    }
  }

  /** @param {string} reason */
  #reportReducedCall(reason) {
    this.#reducedCount += 1;
    if (Number.isInteger(Math.log2(this.#reducedCount))) {
      console.warn(`Tollbook keeps only the usage of calls (${this.#reducedCount} in total): ${reason}`);
    }
  }

  /**
   * @param {number} delayMs
   * @returns {Promise<void>}
   */
  #sleepUnlessFlushed(delayMs) {
    return new Promise((resolve) => {
      this.#interruptSleep = resolve;
      setTimeout(resolve, delayMs).unref();
    });
  }

  async #uploadUntilDrained() {
    await this.#sleepUnlessFlushed(BATCH_DELAY_MS);
    let retryDelayMs = MIN_RETRY_DELAY_MS;
    for (let batch = this.#selectBatch(); batch.length > 0; batch = this.#selectBatch()) {
      const result = await this.#uploadBatch(batch).catch((error) => ({ text: String(error) }));
      if (this.#applyResult(batch, result)) {
        retryDelayMs = MIN_RETRY_DELAY_MS;
        // Lets the process exit between the batches of a large spool.
        if (!this.#isDrained()) await this.#sleepUnlessFlushed(0);
      } else {
        await this.#sleepUnlessFlushed(retryDelayMs);
        retryDelayMs = Math.min(retryDelayMs * 2, MAX_RETRY_DELAY_MS);
      }
    }
    this.#uploadTask = undefined;
  }

  /** Returns the first records of the queue, after it is refilled from the spool. */
  #selectBatch() {
    const readCount = SPOOL_READ_COUNT - this.#usageRecordCount;
    if (this.#needsSpoolScan && readCount > 0) {
      const spooledRecords = this.#spool.readFiles(readCount, this.#records);
      for (const record of spooledRecords) this.#addRecord(record);
      this.#needsSpoolScan = spooledRecords.length === readCount;
    }
    const batch = [];
    let batchBytes = 0;
    for (const record of this.#records.values()) {
      if (batchBytes >= BATCH_BYTES || batch.length >= this.#maxBatchCount) break;
      batch.push(record);
      batchBytes += estimateSizeBytes(record);
    }
    return batch;
  }

  /** @param {QueueRecord[]} batch */
  async #uploadBatch(batch) {
    const controller = new AbortController();
    this.#requestController = controller;
    const body = await promisify(zlib.gzip)(batch.map(encodeRecord).join(""), GZIP_OPTIONS);
    const signal = AbortSignal.any([controller.signal, AbortSignal.timeout(REQUEST_TIMEOUT_MS)]);
    return postBatch(this.#buildRequest(body), signal);
  }

  /** @param {Uint8Array<ArrayBuffer>} body */
  #buildRequest(body) {
    const { ingestUrl: url, key } = this.#settings;
    /** @type {Record<string, string>} */
    const headers = { "content-type": "application/x-ndjson", "content-encoding": "gzip" };
    if (key) headers.authorization = `Bearer ${key}`;
    return { url, isLoopback: LOOPBACK_HOST.test(URL.parse(url)?.hostname ?? ""), headers, body };
  }

  /**
   * Removes an acknowledged batch, or prepares its retry. Returns false if the retry needs a delay.
   * @param {QueueRecord[]} batch
   * @param {PostResult} result
   */
  #applyResult(batch, result) {
    // The status is 400 when every record is rejected.
    const summary = result.status === 200 || result.status === 400 ? parseObject(result.text) : undefined;
    if (summary && "accepted" in summary && Array.isArray(summary.rejected)) {
      this.#reportDroppedCalls(summary.rejected.length, summary.rejected[0]?.error);
      for (const { fileName, isSpooled } of batch) {
        this.#removeRecord(fileName);
        // A further scan would find the same file again.
        if (isSpooled && !this.#spool.deleteFile(fileName)) this.#needsSpoolScan = false;
      }
      if (batch.length === this.#maxBatchCount) this.#maxBatchCount *= 2;
      this.#isFailing = false;
      return true;
    }
    if (result.status === 413 && (batch.length > 1 || batch[0].exchange)) {
      this.#maxBatchCount = Math.ceil(batch.length / 2);
      if (batch.length === 1 && this.#removeRecord(batch[0].fileName)) {
        this.#addRecord({ ...batch[0], exchange: undefined });
        this.#reportReducedCall(describeFailure(result));
      }
      return true;
    }
    // At the back of the queue, a batch that always fails blocks no other.
    for (const record of batch) {
      if (this.#removeRecord(record.fileName)) this.#addRecord(record);
    }
    if (!this.#isFailing) {
      console.warn(`Tollbook is not available; calls stay queued for a retry: ${describeFailure(result)}`);
    }
    this.#isFailing = true;
    return false;
  }
}
