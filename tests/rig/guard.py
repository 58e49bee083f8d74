"""The guard's own way to the sidecar, for tests that need no model call."""

from outlay.calls import holds
from outlay.runtime import AgentCaller, runtime


async def reserve(mode, demand):
    return await holds.reserve(mode, AgentCaller(runtime), demand)
