"""One sweep: repair lost claims, claim due sites, and give every open claim a task."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from site_sync.queue import Queue, QueueError
from site_sync.state import Claim, SiteId
from site_sync.store import Store

SLOW_SWEEP_SECONDS = 60
CALLS_IN_FLIGHT = 100

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Sweeper:
    store: Store
    queue: Queue
    log: Callable[..., None]

    async def sweep(self) -> dict[str, int]:
        started = time.monotonic()
        lost, unchecked = await self.find_lost(await self.store.stuck())
        repaired = await self.repair(lost)
        claimed = await self.store.claim_due()
        unsent = await self.store.unsent()
        # The count scans the fleet, which it can do while the calls are being paced.
        failed, overdue = await asyncio.gather(self.enqueue(unsent), self.store.count_overdue())
        seconds = round(time.monotonic() - started, 3)

        counts = {
            "claimed": claimed,
            "enqueued": len(unsent) - len(failed),
            "enqueue_failed": len(failed),
            "repaired": len(repaired),
            "unchecked": len(unchecked),
            "overdue": overdue,
        }
        summary = f"Sweep claimed {claimed} and enqueued {counts['enqueued']}."
        fields = {"seconds": seconds, **counts}
        self.log("ERROR" if failed else "INFO", "sites_sweep_finished", summary, **fields)
        if seconds > SLOW_SWEEP_SECONDS:
            self.log("WARNING", "sites_sweep_over_budget", "Sweep was slow.", seconds=seconds)
        if overdue:
            message = f"Sites that have waited longer than their cadence: {overdue}."
            self.log("WARNING", "sites_overdue", message, overdue=overdue)
        return counts

    async def find_lost(self, claims: Sequence[Claim]) -> tuple[list[Claim], list[QueueError]]:
        """Only NOT_FOUND proves a loss. A task that is still there is backlog, or paused."""
        tasks, errors = await self._each(self.queue.find, claims, "look up")
        return [claim for claim, task in tasks.items() if task is None], errors

    async def repair(self, lost: Sequence[Claim]) -> list[SiteId]:
        repaired = await self.store.repair(lost)
        for site_id, repairs in repaired:
            message = "A task ended without an outcome, so its claim was renewed."
            self.log(
                "WARNING", "site_sync_repaired", message, site_id=str(site_id), repairs=repairs
            )
        return [site_id for site_id, _ in repaired]

    async def enqueue(self, claims: Sequence[Claim]) -> list[QueueError]:
        sent, errors = await self._each(self.queue.send, claims, "enqueue")
        await self.store.mark_sent(list(sent))
        return errors

    async def _each(
        self, call: Callable[[Claim], Awaitable[T]], claims: Sequence[Claim], verb: str
    ) -> tuple[dict[Claim, T], list[QueueError]]:
        answers: dict[Claim, T] = {}
        errors: list[QueueError] = []
        waiting = iter(claims)

        async def work() -> None:
            for claim in waiting:
                try:
                    answers[claim] = await call(claim)
                except QueueError as error:
                    errors.append(error)

        await asyncio.gather(*(work() for _ in claims[:CALLS_IN_FLIGHT]))
        if errors:
            message = f"Could not {verb} {len(errors)} of {len(claims)} tasks. {errors[0]}"
            self.log("ERROR", "site_sync_error", message)
        return answers, errors
