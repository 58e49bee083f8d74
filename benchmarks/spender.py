"""An agent that spends until it is refused: `spender.py GUARD URL CAP_USD PLAN`.

It runs in each peer's own environment. Any error but a refusal or a dropped stream ends it with a
traceback, so that a guard which is merely broken does not look strict.
"""

import asyncio
import json
import os
import re
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import openai

GUARD, URL, CAP_USD, PLAN = sys.argv[1], sys.argv[2], float(sys.argv[3]), json.loads(sys.argv[4])

_REFUSAL = re.compile(r"budget.{0,12}(exhausted|exceeded|busy)|LoopDetected", re.IGNORECASE)


def _budget() -> AbstractContextManager[Any]:
    """Outlay and the gateways need no code in the agent."""
    if GUARD == "shekel":
        import shekel
        from shekel.backends.redis import RedisBackend

        backend = RedisBackend(os.environ["REDIS_URL"], on_unavailable="closed")
        return shekel.budget(max_usd=CAP_USD, name="cap", backend=backend)
    if GUARD == "agentbudget":
        import agentbudget

        return nullcontext(agentbudget.init(CAP_USD))
    return nullcontext()


async def _call(client: openai.AsyncOpenAI, budget: Any) -> bool:
    """Returns whether the agent may go on."""
    if GUARD == "agentbudget" and budget.would_exceed(PLAN["usd_per_call"]):
        return False
    try:
        reply = await client.chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": "Hello."}], **PLAN["request"]
        )
    except Exception as error:
        if _REFUSAL.search(f"{error!r} {getattr(error, 'type', None)}"):
            return False
        raise
    if PLAN["request"].get("stream"):
        with suppress(openai.APIError):
            async for _ in reply:
                pass
    return True


async def _main() -> None:
    with _budget() as budget:
        async with openai.AsyncOpenAI(
            base_url=f"{URL}/v1", api_key="sk-big", max_retries=0
        ) as client:
            for _ in range(PLAN["rounds"]):
                calls = (_call(client, budget) for _ in range(PLAN["at_once"]))
                if not all(await asyncio.gather(*calls)):
                    break


if __name__ == "__main__":
    asyncio.run(_main())
