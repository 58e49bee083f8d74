"""An agent for the fault run: calls the model until it is killed, in a few runs at a time."""

import random
import sys
import threading
import time

import openai

import outlay

RUNS_AT_ONCE = 4
RUN_SECONDS = 2
TENANTS = 3
TENANT_SECONDS = 8


def work(chance):
    client = openai.OpenAI(timeout=3, max_retries=1)
    while True:
        # Agents agree on these ids by the clock, so they race for the same budgets.
        slot, now = chance.randrange(RUNS_AT_ONCE), int(time.time())
        tenant = f"tenant-{now // TENANT_SECONDS}-{slot % TENANTS}"
        run = f"run-{now // RUN_SECONDS}-{slot}"
        try:
            with outlay.run(run, attributes={"tenant": tenant}):
                for _ in range(chance.randint(1, 8)):
                    streamed = chance.random() < 0.3
                    reply = client.chat.completions.create(
                        model="house",
                        messages=[{"role": "user", "content": f"{run} {tenant}"}],
                        max_tokens=chance.randint(1, 9),
                        stream=streamed,
                    )
                    for _ in reply if streamed else ():
                        if chance.random() < 0.02:
                            break
        except outlay.ConfigError:
            raise
        except Exception:
            time.sleep(0.1)


if __name__ == "__main__":
    for number in range(3):
        threading.Thread(target=work, args=(random.Random(f"{sys.argv[1]} {number}"),)).start()
