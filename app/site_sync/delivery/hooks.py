"""Calls the app's two hooks. Nothing that they do changes an outcome."""

import asyncio
from contextlib import suppress

from sqlalchemy import event, select, update
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.ext.asyncio import AsyncConnection

from site_sync.delivery.fence import check_deferred_constraints
from site_sync.delivery.runner import HURRIED_SECONDS, Runner
from site_sync.exceptions import Explained, SiteBusy
from site_sync.google.logs import Event, Log
from site_sync.records import Outcome, Run, SiteId
from site_sync.store.dialects import epoch
from site_sync.store.leases import Leases
from site_sync.store.schedule import NOW

ON_OUTCOME_SECONDS = 5
ON_STALLED_SECONDS = 30


class HookTooSlow(Explained):
    """It holds up the commit of a finished sync, and a lock on the site."""


class Hooks:
    def __init__(self, leases: Leases, log: Log) -> None:
        self.leases, self.log, self.config = leases, log, leases.database.config
        event.listen(leases.database.engine.sync_engine, "handle_error", _survive_a_cancelled_query)
        owed = self.config.tables.owed
        announcing = (owed.c.site_id == leases.database.site_id) & owed.c.announcing
        self._announcing_for = select(NOW - epoch(owed.c.stalled_at)).where(announcing)
        self._mark_announced = update(owed).where(announcing).values(announcing=False)

    async def on_outcome(self, db: AsyncConnection, site_id: SiteId, run: Run | None) -> None:
        """Run the hook in a savepoint of the transaction that recorded the outcome, if one did."""
        hook = self.config.on_outcome
        if hook is None or run is None or run.outcome is Outcome.VANISHED:
            return
        runner = Runner(budget=ON_OUTCOME_SECONDS, grace=HURRIED_SECONDS)

        async def call() -> None:
            site = await session.get(self.config.model, site_id)
            if site is not None:  # or its sync has hidden it, as by a soft delete
                await hook(session, site, run)
            await session.commit()

        savepoint = await db.begin_nested()
        # In this mode the hook's own commits and rollbacks reach only a savepoint of their own.
        session = self.config.sessions(
            bind=db, join_transaction_mode="create_savepoint", autobegin=True
        )
        await db.execution_options(site_sync_in_hook=True)
        _, error = await runner.run(call)
        await db.execution_options(site_sync_in_hook=False)
        if runner.out_of_time:
            too_slow = HookTooSlow(f"It may take {ON_OUTCOME_SECONDS} s.")
            too_slow.__cause__, error = error, too_slow
        try:
            await session.close()
            if error is None:
                await db.run_sync(check_deferred_constraints)
        except Exception as refused:
            error = refused if error is None else error
        if error is None:
            await savepoint.commit()
        else:
            self.log.error("on_outcome raised", error, hook, site_id=site_id)
            await savepoint.rollback()

    async def announce_stall(self, site_id: SiteId) -> None:
        """Tell the log, and then `on_stalled`, that a site's breaker has opened."""
        message = f"The breaker of site {site_id} is open; sweeps now pass it over."
        self.log("WARNING", Event.STALLED, message, site_id=site_id)
        if hook := self.config.on_stalled:
            try:
                async with asyncio.timeout(ON_STALLED_SECONDS):
                    async with (
                        self.leases.spare_connection() as db,
                        self.config.sessions(bind=db, autobegin=True) as session,
                    ):
                        site = await session.get_one(self.config.model, site_id)
                    await hook(site)
            except Exception as error:
                self.log.error("on_stalled raised", error, hook, site_id=site_id)
        with suppress(Exception):  # at worst, a duplicate delivery announces it again
            async with self.leases.spare_connection() as db:
                await db.execute(self._mark_announced, {"_site": site_id})

    async def finish_announcing(self, site_id: SiteId) -> None:
        """A process that dies while announcing gives no answer, so its task is delivered again."""
        async with self.leases.spare_connection() as db:
            seconds = await db.scalar(self._announcing_for, {"_site": site_id})
        if seconds is None:
            return
        if seconds < ON_STALLED_SECONDS:
            raise SiteBusy("Another delivery may still be announcing this site's stall.")
        await self.announce_stall(site_id)


def _survive_a_cancelled_query(context: ExceptionContext) -> None:
    """SQLAlchemy would close the connection, and the sync's own writes would go with it."""
    in_hook = context.connection and context.connection.get_execution_options().get(
        "site_sync_in_hook"
    )
    if in_hook and isinstance(context.original_exception, TimeoutError | asyncio.CancelledError):
        context.is_disconnect = False
