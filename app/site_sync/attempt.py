"""One attempt at a claim: lease the site, run the function under the budget, record the outcome."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast
from uuid import uuid4

from sqlalchemy import Connection, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session

from site_sync.state import BREAKER_OPENS_AT, Claim, Outcome, Result
from site_sync.store import Store

# Twice this, after the server's graceful-shutdown timeout, fits in the 10 s that SIGTERM leaves.
HURRIED_SECONDS = 2


class CommitRefused(Exception):
    """The attempt has spent its budget or lost its lease."""


class Attempt:
    def __init__(self, store: Store, claim: Claim, lease_ends: float) -> None:
        self.store, self.claim, self.lease_ends = store, claim, lease_ends
        self.settings = store.settings
        self.token = str(uuid4())
        self.started = 0.0
        self.ended: float | None = None
        self.stopped = self.recorded = False
        self.outage: BaseException | None = None

    async def run(self) -> Result:
        try:
            async with self.store.engine.connect() as db:
                result = await self._lease_and_run(db)
            if result is not None and not self.recorded:
                result = await self._record_setback(result)
            return result or Result(outcome=await self.store.explain_miss(self.claim))
        except BaseException:
            # A free lease lets the retry start at once. Failing that, it expires.
            with suppress(Exception):
                async with asyncio.timeout(HURRIED_SECONDS):
                    await self.store.release(self.claim.site_id, self.token)
            raise

    async def _lease_and_run(self, db: AsyncConnection) -> Result | None:
        session = self.store.fleet.sessions(bind=db, expire_on_commit=False, autobegin=True)
        seconds = self.lease_ends - time.monotonic()
        site = await session.run_sync(self.store.lease, self.claim, self.token, seconds)
        if site is None:
            return None

        # On the connection, not the session, whose `before_commit` also fires for savepoints.
        connection = cast(Connection, db.sync_connection).execution_options(site_sync_attempt=self)
        event.listen(connection, "begin", self._limit_idling)
        event.listen(connection, "commit", self._fence)
        result = None
        try:
            result = await self._run_function(session, site)
            if result.outcome is Outcome.SYNCED:
                result = await session.run_sync(self._commit, result)
        finally:
            if result is None or result.outcome is not Outcome.SYNCED:
                # Rolls back, even if the function or a task of its own is still using it.
                await db.invalidate()
        if self.outage and result.outcome is Outcome.FAILED:
            raise self.outage
        return result

    async def _run_function(self, session: AsyncSession, site: Any) -> Result:
        async def call() -> BaseException | None:
            try:
                await self.store.fleet.function(session, site)
                await session.flush()
            except BaseException as error:  # a stray SystemExit is one site's failure
                return error
            finally:
                self.ended = time.monotonic()
            return None

        # Its own task, so that a function which swallows its cancellation can be left behind.
        self.started = time.monotonic()
        task = asyncio.create_task(call())
        grace = min(HURRIED_SECONDS, self.settings.cleanup_seconds / 2)
        try:
            await asyncio.wait([task], timeout=self.settings.budget_seconds)
            grace = self.settings.cleanup_seconds / 2
        finally:
            if not task.done():
                self.stopped = True
                task.cancel()
                await asyncio.wait([task], timeout=grace)
        if self._out_of_time():
            return Result(outcome=Outcome.OVER_BUDGET, seconds=self._seconds())
        error = task.result()
        outcome = Outcome.SYNCED if error is None else Outcome.FAILED
        return Result(outcome=outcome, seconds=self._seconds(), error=error)

    def _commit(self, session: Session, result: Result) -> Result:
        """Commit the function's last writes and the outcome together."""
        try:
            failures = self.store.record(
                session.connection(), self.claim.site_id, self.token, result
            )
            self.recorded = failures is not None
            session.commit()
        except Exception as error:
            self.recorded = False
            return replace(result, outcome=Outcome.FAILED, error=error)
        return result

    async def _record_setback(self, result: Result) -> Result | None:
        async with self.store.transaction(self.settings.cleanup_seconds) as db:
            failures = await db.run_sync(self.store.record, self.claim.site_id, self.token, result)
        if failures is None:
            return None
        failed = result.outcome is Outcome.FAILED
        return replace(result, opened_breaker=failed and failures == BREAKER_OPENS_AT)

    def _limit_idling(self, db: Connection) -> None:
        if self.ended is None:  # the outcome's own statement sets the limit itself
            self.store.limit_idling(db)

    def _fence(self, db: Connection) -> None:
        try:
            if self._out_of_time():
                raise CommitRefused("This attempt was told to stop.")
            if not (self.recorded or self.store.prove(db, self.claim.site_id, self.token)):
                raise CommitRefused("This attempt no longer holds the site's lease.")
        except BaseException:
            db.invalidate()  # SQLAlchemy sends no ROLLBACK after a commit that raised
            raise

    def _seconds(self) -> float:
        return (self.ended or time.monotonic()) - self.started

    def _out_of_time(self) -> bool:
        # The clock counts too, since a function that blocks the loop also holds up our timer.
        return self.stopped or self._seconds() > self.settings.budget_seconds


def report_outage(context: ExceptionContext) -> None:
    """A lost database is not the site's fault, whatever the function makes of the error."""
    error, db = context.original_exception, context.connection
    attempt = db.get_execution_options().get("site_sync_attempt") if db else None
    # SQLAlchemy also counts a query that the function itself timed out as a disconnect.
    interrupted = isinstance(error, TimeoutError | asyncio.CancelledError)
    # SQLAlchemy 2.0 misses asyncpg's error for a server that has said goodbye but not hung up.
    unnoticed = isinstance(error, OSError) or type(error).__name__ == "InternalClientError"
    if attempt and not interrupted and (context.is_disconnect or unnoticed):
        attempt.outage = error
