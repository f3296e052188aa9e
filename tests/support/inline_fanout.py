"""The baseline: one request that claims up to 45 sites and syncs them itself, 32 s each at most."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

SLOTS, ROUNDS, TICK_DEADLINE_SECONDS = 3, 15, 480
SHARE_SECONDS = TICK_DEADLINE_SECONDS / ROUNDS

Id = TypeVar("Id")


async def tick(due: deque[Id], sync: Callable[[Id], Awaitable[str]], speed: float) -> dict[Id, str]:
    """Take one tick's sites from `due`, and return their outcomes. `sync` may return vanished."""
    slots, loop = asyncio.Semaphore(SLOTS), asyncio.get_running_loop()
    deadline = loop.time() + TICK_DEADLINE_SECONDS / speed

    async def one(site: Id) -> str:
        async with slots:
            if loop.time() > deadline:
                return "skipped_over_budget"
            try:
                async with asyncio.timeout(SHARE_SECONDS / speed) as share:
                    return await sync(site)
            except Exception:
                return "over_budget" if share.expired() else "failed"

    claimed = [due.popleft() for _ in range(min(len(due), SLOTS * ROUNDS))]
    return dict(zip(claimed, await asyncio.gather(*map(one, claimed)), strict=True))
