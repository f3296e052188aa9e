"""Which sites get a task next, and how many.

Cloud Tasks has no priorities, so the backlog waits in the database and the queue stays short.
Requests and due sites each have a room of their own in it, so that neither starves the other.
"""

import heapq
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy import bindparam, case, func, select
from sqlalchemy.ext.asyncio import AsyncConnection

from site_sync.records import Claim, Outcome, SiteId
from site_sync.settings import MINUTE
from site_sync.store.database import Database
from site_sync.store.dialects import epoch, least
from site_sync.store.schedule import NOW

INTERVALS_OF_WORK = 1.5  # so that the slots stay busy until the next sweep, even a late one
TASKS_A_SLOT = 3  # there is always room for these, however long a sync takes
# How long a task first waits for a slot.
PATIENCE_OF_A_MEAN_SYNC = 1 / 40
MOST_PATIENCE_OF_THE_SLOT_WAIT = 1 / 10
LEAST_PATIENCE_SECONDS = 0.005  # a new task takes longer than that


class Picker:
    def __init__(self, database: Database) -> None:
        self.settings, schedule = database.settings, database.schedule
        site, owed = schedule.site, schedule.owed
        self._horizon = INTERVALS_OF_WORK * self.settings.sweep_interval_seconds
        self._fewest = TASKS_A_SLOT * self.settings.max_concurrent_syncs

        succeeded = site.last_sync_outcome == Outcome.SYNCED.value
        sites = select(
            database.key.label("id"),
            site.last_sync_seconds.label("seconds"),
            succeeded.label("succeeded"),
        ).select_from(schedule.fleet)
        limit = bindparam("_limit", type_=sa.Integer)

        self.due = (
            sites.where(schedule.due, ~schedule.requested)
            .order_by(schedule.lateness.desc(), database.key)
            .limit(limit)
        )
        self.requested = (
            sites.where(schedule.due, schedule.asked.urgent)
            .order_by(func.coalesce(owed.repairs, 0), schedule.asked.due_at, database.key)
            .limit(limit)
        )
        self._claimed = sites.where(schedule.claimed).add_columns(
            schedule.requested.label("requested"),
            case((schedule.running, NOW - epoch(owed.started_at))).label("running_for"),
        )
        # Capped, or a few very long syncs would leave too little work for the other slots.
        self._mean = select(func.avg(least(site.last_sync_seconds, self._horizon))).where(succeeded)

        # A row of ours is gone after a success, and then the app's columns tell when it began.
        began = func.coalesce(
            epoch(owed.started_at), epoch(site.last_synced_at) - site.last_sync_seconds, 0
        )
        self._requested_and_rested = self.requested.where(
            began < NOW - self.settings.scaled(MINUTE)
        )
        self._count_requested = (
            select(func.count())
            .select_from(schedule.fleet)
            .where(schedule.waiting, schedule.asked.urgent)
        )

    async def for_a_sweep(self, db: AsyncConnection) -> list[Claim]:
        """The requested sites that fit, oldest first, and then the due ones, latest first."""
        claimed = (await db.execute(self._claimed)).all()
        running = [site for site in claimed if site.running_for is not None]
        picked: list[Claim] = []
        mean: float | None = None  # it reads the whole fleet, so at most once
        for query, requested in [(self.requested, True), (self.due, False)]:
            in_the_room = [site for site in claimed if bool(site.requested) == requested]
            limit = max(0, self.settings.max_outstanding - len(in_the_room))
            if candidates := (await db.execute(query, {"_limit": limit})).all():
                mean = mean or await db.scalar(self._mean) or self._horizon
                waiting = [site for site in in_the_room if site.running_for is None]
                fitting = self._fill(running, waiting, candidates, mean)
                patience = self._patience(mean)
                picked += [Claim(site_id=site_id, patience=patience) for site_id in fitting]
        return picked

    async def for_a_call(self, db: AsyncConnection, asked_for: Collection[SiteId]) -> list[Claim]:
        """Those of these requested sites that need not wait for a sweep.

        A site that began a run in the last minute does, so a burst of calls is no burst of runs.
        """
        waiting = (await db.scalars(self._count_requested)).one()
        room = max(0, min(self._fewest, self.settings.max_outstanding) - waiting)
        first_in_line = await db.scalars(self._requested_and_rested, {"_limit": room})
        return [Claim(site_id=site_id) for site_id in first_in_line if site_id in asked_for]

    def _patience(self, mean: float) -> float:
        """A task on a full instance soon tries another, since its wait leaves a slot idle there.

        One from `sync_now` does not, since that would put it at the back of the queue.
        """
        longest = MOST_PATIENCE_OF_THE_SLOT_WAIT * self.settings.slot_wait_seconds
        return max(min(PATIENCE_OF_A_MEAN_SYNC * mean, longest), LEAST_PATIENCE_SECONDS)

    def _fill(
        self, running: list[Any], waiting: list[Any], candidates: Sequence[Any], mean: float
    ) -> list[SiteId]:
        """Take candidates until the first slot to run out of work would do so past the horizon."""

        def takes(site: Any) -> float:
            if site.succeeded and site.seconds:
                return float(site.seconds)
            # A quick failure says nothing of how long the next run takes.
            return float(max(site.seconds or 0, mean))

        slots = self.settings.max_concurrent_syncs
        busy_for = [max(0, takes(site) - site.running_for) for site in running]
        free_in = sorted(busy_for + [0] * slots)[-slots:]
        for site in waiting:
            heapq.heapreplace(free_in, free_in[0] + takes(site))
        picked: list[SiteId] = []
        for site in candidates:
            if free_in[0] >= self._horizon and len(waiting) + len(picked) >= self._fewest:
                break
            heapq.heapreplace(free_in, free_in[0] + takes(site))
            picked.append(site.id)
        return picked
