"""One attempt at a claim: lease the site, run the function, and record the outcome."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session

from site_sync import redaction
from site_sync.delivery.fence import Fence, check_deferred_constraints
from site_sync.delivery.hooks import Hooks
from site_sync.delivery.runner import HURRIED_SECONDS, Runner
from site_sync.exceptions import RetryLater
from site_sync.google.logs import Event
from site_sync.records import Claim, Outcome, Result
from site_sync.store.database import busy_if_locked
from site_sync.store.leases import Lease, Leases
from site_sync.store.outcomes import Outcomes
from site_sync.store.waits import CRASHED_AT

SHUTDOWN = "site-sync is shutting down"  # the message of that cancellation


class Attempt:
    def __init__(self, leases: Leases, outcomes: Outcomes, hooks: Hooks, claim: Claim) -> None:
        self.leases, self.outcomes, self.hooks, self.claim = leases, outcomes, hooks, claim
        self.database, self.settings = leases.database, leases.settings
        self.function = self.database.config.function
        self.runner = Runner(self.settings.budget_seconds, self.settings.cleanup_seconds / 2)
        self.lease: Lease | None = None
        self.site: Any = None

    async def run(self, lease_ends: float) -> Result | None:
        """None if the claim is not this attempt's. If it raises, the queue tries again."""
        try:
            return await self._run(lease_ends)
        except BaseException as error:
            await self._release(error)
            raise

    async def _run(self, lease_ends: float) -> Result | None:
        db = await self.database.engine.connect()
        session = self.database.config.sessions(bind=db, expire_on_commit=False, autobegin=True)
        try:
            result: Result | None = await session.run_sync(self._lease_and_load, lease_ends)
            if (lease := self.lease) is None:
                return None
            if lease.deaths:
                message = "An earlier attempt died with its process."
                self._warn(Event.DIED, message, deaths=lease.deaths)
            if result is None:
                result, is_recorded = await self._run_fenced(db, session, lease)
                if is_recorded:
                    return result
        finally:
            await self._hang_up(db, session)

        if result.outcome is Outcome.DEFERRED:
            return result
        async with self.database.transaction(self.settings.cleanup_seconds) as db:
            recorded = await db.run_sync(self.outcomes.record, lease, result)
            await self.hooks.on_outcome(db, self.claim.site_id, recorded)
            return recorded

    def _lease_and_load(self, session: Session, lease_ends: float) -> Result | None:
        """Returns how the claim ends, if it ends without a run."""
        with busy_if_locked():
            seconds = lease_ends - time.monotonic()
            self.lease = self.leases.take(session.connection(), self.claim, seconds)
            result = self._load(session, self.lease) if self.lease else None
        session.commit()
        return result

    def _load(self, session: Session, lease: Lease) -> Result | None:
        if lease.deaths >= CRASHED_AT:
            return Result(outcome=Outcome.CRASHED, summary="Its process died at each attempt.")
        if lease.deaths > 1:
            self.leases.leave_to_a_later_sweep(session.connection(), lease)
            return Result(outcome=Outcome.DEFERRED)
        try:
            self.site, has_a_cadence = self.leases.load(session, lease)
        except Exception as error:
            if isinstance(error, DBAPIError) or session.connection().invalidated:
                raise
            return self._result_of(error)  # as from one of the app's column types
        if self.site is None:
            return Result(outcome=Outcome.VANISHED)
        return None if has_a_cadence or lease.on_request else Result(outcome=Outcome.SKIPPED)

    async def _run_fenced(
        self, db: AsyncConnection, session: AsyncSession, lease: Lease
    ) -> tuple[Result, bool]:
        """The result, and whether it is recorded. Raises a fault of our database."""
        fence = Fence(self.leases, lease, self.runner)
        fence.guard(db)
        result = await self._run_function(db, session)

        if result.outcome is Outcome.SYNCED:
            try:
                return await self._commit_with_its_writes(db, session, fence, lease, result)
            except Exception as error:
                result = self._result_of(error)
        if result.outcome is Outcome.FAILED and result.error is not None:
            fence.raise_our_fault(result.error)
        return result, False

    async def _commit_with_its_writes(
        self,
        db: AsyncConnection,
        session: AsyncSession,
        fence: Fence,
        lease: Lease,
        success: Result,
    ) -> tuple[Result, bool]:
        """A success is recorded in the function's transaction, so both commit or neither does."""

        def record(session: Session) -> Result | None:
            fence.leave_the_tenant(session.connection())
            return self.outcomes.record(session.connection(), lease, success)

        with fence.our_statements():
            if (result := await session.run_sync(record)) is None:
                return success, False
            await self.hooks.on_outcome(db, self.claim.site_id, result)
            # A function may delete its own site. After anyone else has, its writes must not stay.
            if result.outcome is Outcome.VANISHED and not await self.leases.site_exists(lease):
                return result, False
        fence.outcome_recorded = True
        await session.commit()
        return result, True

    async def _run_function(self, db: AsyncConnection, session: AsyncSession) -> Result:
        async def call() -> object:
            value = await self.function(session, self.site)
            # If the database refuses these writes, that is the function's failure too.
            await session.flush()
            if db.in_transaction():
                await db.run_sync(check_deferred_constraints)
            return value

        runner = self.runner
        try:
            value, error = await runner.run(call)
        finally:
            if runner.abandoned:
                message = "A sync ignored its cancellation. It can commit nothing more."
                self._warn(Event.ABANDONED, message)

        if runner.out_of_time:
            # A cancellation's own traceback also shows the inside of async generators.
            where = self._where_it_waited() if error is None else redaction.stack_trace(error)
            return Result(outcome=Outcome.OVER_BUDGET, seconds=runner.seconds, stack_trace=where)
        if error is not None:
            return self._result_of(error)
        return Result(outcome=Outcome.SYNCED, seconds=runner.seconds, value=value)

    async def _hang_up(self, db: AsyncConnection, session: AsyncSession) -> None:
        """Roll back what is open. The pool gets the connection back, unless it is still in use."""
        if not all(task.done() for task in self.runner.tasks_that_queried):
            await db.invalidate()
        else:
            with suppress(Exception):  # closing the connection rolls back too
                await session.close()
        await db.close()

    async def _release(self, error: BaseException) -> None:
        """Free the lease, or the queue's retry would take this attempt for dead."""
        fault = None
        if isinstance(error, asyncio.CancelledError) and SHUTDOWN in error.args:
            self._warn(Event.INTERRUPTED, "A shutdown interrupted a sync. The queue retries it.")
        else:
            fault = redaction.summarise(error)
        if self.lease:
            with suppress(Exception):
                async with asyncio.timeout(HURRIED_SECONDS):
                    await self.leases.release(self.lease, fault)

    def _result_of(self, raised: BaseException) -> Result:
        error = redaction.principal(raised)
        postponed = issubclass(type(error), RetryLater)
        return Result(
            outcome=Outcome.POSTPONED if postponed else Outcome.FAILED,
            seconds=self.runner.seconds,
            error=error,
            summary=redaction.summarise(error, self.function),
            stack_trace=None if postponed else redaction.stack_trace(raised),
        )

    def _where_it_waited(self) -> str | None:
        frames = self.runner.waited_at
        return redaction.format_frames(frames, "CancelledError") if frames else None

    def _warn(self, event: Event, message: str, **fields: object) -> None:
        site_id, where = self.claim.site_id, self._where_it_waited()
        self.hooks.log("WARNING", event, message, site_id=site_id, stack_trace=where, **fields)
