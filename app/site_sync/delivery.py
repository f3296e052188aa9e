"""One delivery of a task: admit it to a slot or defer it, then report what came of it."""

import asyncio
import random
import time
from dataclasses import replace
from uuid import uuid4

from sqlalchemy import event

from site_sync.attempt import Attempt, report_outage
from site_sync.logs import Log, locate
from site_sync.queue import Queue, QueueError
from site_sync.state import BREAKER_OPENS_AT, Claim, Outcome, Result, SiteId
from site_sync.store import Store

ON_STALLED_SECONDS = 30


class Deliveries:
    def __init__(self, store: Store, queue: Queue, log: Log) -> None:
        self.store, self.queue, self.log = store, queue, log
        self.settings = store.settings
        self._slots = asyncio.Semaphore(self.settings.slots)
        self._running: set[asyncio.Task[Outcome]] = set()
        event.listen(store.engine.sync_engine, "handle_error", report_outage)

    async def deliver(self, claim: Claim, arrived: float) -> Outcome:
        # A task of its own outlives a cancelled request, so `stop` can wait for its release.
        task = asyncio.create_task(self._deliver(claim, arrived))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        await asyncio.wait([task])
        if task.cancelled():
            raise InterruptedError("The instance is shutting down.")
        return task.result()

    async def stop(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def report(self, site_id: SiteId, result: Result) -> None:
        self.log(
            "WARNING" if result.outcome in (Outcome.FAILED, Outcome.OVER_BUDGET) else "INFO",
            "site_sync_finished",
            f"Site {site_id}: {result.outcome}.",
            site_id=str(site_id),
            outcome=result.outcome,
            seconds=round(result.seconds, 3),
            **({} if result.error is None else {"error": locate(result.error)}),
        )

    async def _deliver(self, claim: Claim, arrived: float) -> Outcome:
        lease_ends = arrived + self.settings.request_timeout_seconds
        # Nobody awaits the answer by then, and a hung database must not keep the slot.
        async with asyncio.timeout(lease_ends + self.settings.cleanup_seconds - time.monotonic()):
            if await self._admit(arrived):
                try:
                    result = await Attempt(self.store, claim, lease_ends).run()
                finally:
                    self._slots.release()
            else:
                result = Result(outcome=await self._defer(claim))
        self.report(claim.site_id, result)
        if result.opened_breaker:
            await self._announce_stall(claim.site_id)
        return result.outcome

    async def _admit(self, arrived: float) -> bool:
        wait = arrived + self.settings.slot_wait_seconds - time.monotonic()
        try:
            async with asyncio.timeout(wait):
                return wait > 0 and await self._slots.acquire()
        except TimeoutError:
            return False

    async def _defer(self, claim: Claim) -> Outcome:
        """Trade this task for a later one, so that a full instance spends none of its attempts."""
        later = replace(claim, id=str(uuid4()))
        if not await self.store.swap(claim, later):
            return await self.store.explain_miss(claim)
        try:
            await self.queue.send(later, random.uniform(1, 2) * self.settings.slot_wait_seconds)
        except QueueError:
            await self.store.swap(later, claim)  # so that this task's retry still counts
            raise
        await self.store.mark_sent([later])
        return Outcome.DEFERRED

    async def _announce_stall(self, site_id: SiteId) -> None:
        message = f"Site {site_id} failed {BREAKER_OPENS_AT} times in a row; sweeps now skip it."
        self.log("WARNING", "site_sync_stalled", message, site_id=str(site_id))
        fleet = self.store.fleet
        if fleet.on_stalled is None:
            return
        try:
            async with asyncio.timeout(ON_STALLED_SECONDS):
                async with fleet.sessions(autobegin=True) as session:
                    site = await session.get_one(fleet.model, site_id)
                await fleet.on_stalled(site)
        except Exception as error:
            message = f"on_stalled raised {locate(error)}."
            self.log("ERROR", "site_sync_error", message, site_id=str(site_id))
