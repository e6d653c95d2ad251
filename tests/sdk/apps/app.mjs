// An app on the TypeScript SDK. It runs the steps of a JSON plan, as `app.py` does.

import assert from "node:assert";
import { setTimeout as sleep } from "node:timers/promises";
import Anthropic from "@anthropic-ai/sdk";
import { tollbook } from "../../../static/tollbook-hook.mjs";

const plan = JSON.parse(process.argv[2]);
const { url, queue_bytes: queueBytes, spool_dir: spoolDir, exit_timeout: exitSeconds, ...options } = plan.hook ?? {};
const exitTimeout = exitSeconds && exitSeconds * 1000;
const hook = url ? tollbook(url, { ...options, queueBytes, spoolDir, exitTimeout }) : null;
const client = new Anthropic({
  baseURL: plan.api,
  middleware: hook ? [hook] : [],
  maxRetries: plan.retries ?? 0,
  defaultHeaders: plan.headers,
});
/** @type {unknown[]} */
const openStreams = [];

/** @param {any} event */
const getDeltaText = (event) => (event.delta?.type === "text_delta" ? event.delta.text : "");

/**
 * @param {any} step
 * @returns {Promise<unknown>}
 */
async function runStep(step) {
  const content = step.prompt ?? "hello";
  const prompt = { model: "claude-opus-5", messages: [{ role: "user", content }], ...step.body };
  const body = { ...prompt, max_tokens: 1024 };
  /** @type {Anthropic.RequestOptions} */
  const requestOptions = { headers: step.headers };
  if (step.timeout) requestOptions.timeout = step.timeout * 1000;
  /** @type {any} */
  const messages = body.betas ? client.beta.messages : client.messages;
  const openStream = () => messages.create({ ...body, stream: true }, requestOptions);
  switch (step.action) {
    case "create":
      return (await messages.create(body, requestOptions)).content.at(-1).text;
    case "iterate_events": {
      let text = "";
      for await (const event of await openStream()) text += getDeltaText(event);
      return text;
    }
    case "stream_helper":
      return (await messages.stream(body, requestOptions).finalMessage()).content.at(-1).text;
    case "raw_response": {
      const response = await messages.create(body, requestOptions).asResponse();
      assert(response.url.startsWith(plan.api) && response.headers.has("request-id"));
      return (await response.json()).content.at(-1).text;
    }
    case "close_early":
      for await (const event of await openStream()) {
        if (getDeltaText(event)) return getDeltaText(event);
      }
      return null;
    case "leave_open": {
      const events = (await openStream())[Symbol.asyncIterator]();
      openStreams.push(events);
      let text = "";
      while (!text) text = getDeltaText((await events.next()).value);
      return text;
    }
    case "release_streams":
      openStreams.length = 0;
      for (let round = 0; round < 5; round++) {
        await sleep(20);
        globalThis.gc?.();
      }
      return null;
    case "count_tokens":
      return (await messages.countTokens(prompt, requestOptions)).input_tokens;
    case "flush":
      return { flushed: await hook?.flush(requestOptions.timeout), dropped: hook?.dropped() };
    case "parallel":
      return (await Promise.allSettled(step.steps.map(runStep))).length;
  }
}

for (const step of plan.steps) {
  const result = await runStep(step).catch((error) => {
    if (!(error instanceof Anthropic.APIError)) throw error;
    return { error: error.type ?? "connection" };
  });
  console.log(JSON.stringify(result));
}
