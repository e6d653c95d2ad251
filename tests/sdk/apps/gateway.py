"""An app on LiteLLM, with the callback settings of Tollbook's set-up page."""

import asyncio
import json
import sys

import litellm
from litellm.litellm_core_utils.logging_callback_manager import LoggingCallbackManager

plan = json.loads(sys.argv[1])
litellm.suppress_debug_info = True
litellm.callback_settings = {"tollbook": {"callback_type": "generic_api", "endpoint": plan["ingest"], "headers": {}}}


async def run_step(step):
    create_message = litellm.anthropic.messages.acreate if step.get("native") else litellm.acompletion
    response = await create_message(
        model="anthropic/claude-opus-5",
        api_base=plan["api"],
        max_tokens=1024,
        messages=[{"role": "user", "content": step["prompt"]}],
        stream=step.get("stream", False),
    )
    if step.get("stream"):
        async for _ in response:
            pass


async def main():
    # LiteLLM's proxy calls this for each name in `litellm_settings.callbacks`.
    logger = LoggingCallbackManager.add_custom_callback_generic_api_str("tollbook")
    litellm.callbacks = [logger]
    send_batch = logger.async_send_batch
    sent_payloads = []

    async def send_and_count():
        batch = list(logger.log_queue)
        await send_batch()
        sent_payloads.extend(batch)

    logger.async_send_batch = send_and_count
    for step_count, step in enumerate(plan["steps"], 1):
        try:
            await run_step(step)
            print(json.dumps("succeeded"))
        except litellm.BadRequestError:
            print(json.dumps("failed"))
        # LiteLLM logs in the background, and by default flushes only every few seconds.
        while len(sent_payloads) < step_count:
            await asyncio.sleep(0.02)
            await logger.flush_queue()


asyncio.run(main())
