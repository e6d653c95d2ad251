// An app that makes calls and then ends as the scenario in its plan says, as `lifecycle.py` does.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Worker, isMainThread } from "node:worker_threads";
import Anthropic from "@anthropic-ai/sdk";
import { tollbook } from "../../../static/tollbook-hook.mjs";

const plan = JSON.parse(process.argv[2]);
const middleware = plan.hook ? [tollbook(plan.hook.url)] : [];
const client = new Anthropic({ baseURL: plan.api, middleware, maxRetries: 0 });

/**
 * @param {string} content
 * @returns {Anthropic.MessageCreateParamsNonStreaming}
 */
const buildBody = (content) => ({ model: "claude-opus-5", max_tokens: 9, messages: [{ role: "user", content }] });
const makeCall = (prompt = "hello") => client.messages.create(buildBody(prompt));

async function sendSignal(signal = "SIGTERM") {
  process.kill(process.pid, signal);
  await sleep(500);
  console.log(JSON.stringify("still running"));
}

function logListenerCount() {
  console.log(process.listenerCount("SIGTERM"));
}

// As `signal-exit` does.
function raiseIfOnlyListener() {
  if (process.listenerCount("SIGTERM") > 1) return;
  process.off("SIGTERM", raiseIfOnlyListener);
  process.kill(process.pid, "SIGTERM");
}

async function runScenario() {
  switch (plan.scenario) {
    case "SIGTERM":
    case "SIGHUP":
    case "SIGINT":
    case "SIGKILL":
      await makeCall();
      return sendSignal(plan.scenario);
    case "exception":
      await makeCall();
      return setImmediate(() => {
        throw new Error("simulated crash");
      });
    case "rejection":
      await makeCall();
      return void Promise.reject("simulated crash");
    case "exit":
      await makeCall();
      return process.exit(4);
    case "handler_before":
      process.on("SIGTERM", logListenerCount);
      await makeCall();
      return sendSignal();
    case "handler_after":
      await makeCall();
      process.once("SIGTERM", logListenerCount);
      return sendSignal();
    case "handler_prepended":
      await makeCall();
      process.prependOnceListener("SIGTERM", () => console.log(JSON.stringify("handled")));
      return sendSignal();
    case "handler_raises":
      process.on("SIGTERM", raiseIfOnlyListener);
      await makeCall();
      return sendSignal();
    case "hook_in_thread":
      if (!isMainThread) return makeCall();
      return once(new Worker(import.meta.filename, { argv: [process.argv[2]] }), "exit");
    case "open_stream": {
      const stream = await client.messages.create({ ...buildBody("stall"), stream: true });
      await stream[Symbol.asyncIterator]().next();
      return sendSignal();
    }
    case "open_request":
      setTimeout(() => process.kill(process.pid, "SIGTERM"), 1000);
      return makeCall("stall");
  }
}

await runScenario();
