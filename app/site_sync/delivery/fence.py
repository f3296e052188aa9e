"""Guards the connection that a sync function uses.

It refuses a commit that comes too late, and it tells our database's faults from the site's.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, StaticPool, bindparam, event, func, select
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.orm import Session

from site_sync.delivery import runner
from site_sync.exceptions import SyncError
from site_sync.redaction import chain, drop_locals
from site_sync.store.commits import await_
from site_sync.store.database import LOCK_NOT_AVAILABLE, Database, sqlstate
from site_sync.store.leases import TENANCY, Lease, Leases

# A second try can succeed with the same data after these.
_PASSING_FAULTS = (
    "08",  # connection lost
    "25006",  # read-only server
    "40001",  # serialization failure
    "40P01",  # deadlock
    *("53000", "53100", "53200", "53300"),  # the server is full; 53400 is one query's own excess
    LOCK_NOT_AVAILABLE,
    "57P",  # server shutting down
)
_STATEMENT_TIMED_OUT = "57014"
# asyncpg raises this if the server has said goodbye but not hung up. SQLAlchemy 2.0 misses it.
ASYNCPG_GOODBYE = "InternalClientError"
QUICK_SECONDS = 1  # too short for a proxy or a firewall to drop a connection as idle
_RESTORE_TENANCY = select(*(func.set_config(name, bindparam(name), True) for name in TENANCY))


class Fenced(Exception):
    """The attempt has ended, spent its budget or lost its lease, or its site is gone."""


class Fence:
    def __init__(self, leases: Leases, lease: Lease, function: runner.Runner) -> None:
        self._leases, self._lease, self._function = leases, lease, function
        self.outcome_recorded = False  # in the open transaction, which so needs no other proof
        self._fault: BaseException | None = None
        self._recovered = False  # the function caught that fault, and went on
        self._was_used = False  # by the app; a sync that finds nothing new may leave it alone

    def guard(self, db: AsyncConnection) -> None:
        """Have the listeners that `guarded` adds bring this connection's events here."""
        assert db.sync_connection is not None
        db.sync_connection.execution_options(site_sync_fence=self)

    def raise_our_fault(self, error: BaseException) -> None:
        """If a fault of our database is what ended the run, however the function wrapped it."""
        let_through = any(link is self._fault for link in chain(error))
        is_the_cause = not self._recovered or (let_through and not isinstance(error, SyncError))
        if self._fault is not None and is_the_cause:
            drop_locals(error)
            raise self._fault

    def note(self, fault: BaseException) -> None:
        self._fault, self._recovered = fault, False

    @contextmanager
    def our_statements(self) -> Iterator[None]:
        """Whatever goes wrong in our own bookkeeping, the site is not to blame."""
        try:
            yield
        except Exception as error:
            self.note(error)
            raise

    def leave_the_tenant(self, db: Connection) -> None:
        """Undo what a function set to act for its customer, or we might not find the site."""
        schemas = db.engine.get_execution_options().get("schema_translate_map")
        db.execution_options(schema_translate_map=schemas)
        if self._was_used and self._lease.tenancy and db.in_transaction():
            db.execute(_RESTORE_TENANCY, self._lease.tenancy)

    def before_begin(self, db: Connection) -> None:
        """Limit idling, which also finds a connection that was dropped during a fetch."""
        is_the_outcomes = self._function.is_over and runner.current.get() is None
        if is_the_outcomes and self._function.seconds < QUICK_SECONDS:
            return  # the outcome's own statement sets the limit, which saves a round trip
        earlier, was_used = (self._fault, self._recovered), self._was_used
        with self.our_statements():
            try:
                db.execute(self._leases.limit_idling)
            except Exception:
                if not db.invalidated:
                    raise
                # The connection was dropped between transactions, so nothing is lost with it.
                self._fault, self._recovered = earlier
                db.execute(self._leases.limit_idling)  # on a new one
        self._was_used = was_used  # that statement was ours

    def after_a_statement(self, _: Connection) -> None:
        self._recovered = self._was_used = True

    def before_commit(self, db: Connection) -> None:
        if self.outcome_recorded and runner.current.get() is None:  # and so the commit is ours
            return
        schemas = db.get_execution_options().get("schema_translate_map")
        try:
            if self._function.out_of_time:
                raise Fenced("This attempt was told to stop.")
            check_deferred_constraints(db)
            with self.our_statements():
                self.leave_the_tenant(db)
                held, site_is_there = self._leases.prove(db, self._lease)
                # If others still see the site, it is this transaction that has deleted it.
                site_is_there = site_is_there or await_(self._leases.site_exists(self._lease))
            if not (held and site_is_there):
                raise Fenced("This attempt no longer holds the site's lease.")
        except BaseException:
            db.invalidate()  # SQLAlchemy sends no ROLLBACK after a commit that raised
            raise
        db.execution_options(schema_translate_map=schemas)


def check_deferred_constraints(db: Connection) -> None:
    if db.dialect.name == "postgresql":
        db.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE")


def guarded(database: Database) -> Database:
    """Refuse sessions whose commits cannot be guarded, and watch the connections of these."""
    engine = database.engine.sync_engine
    if isinstance(engine.pool, StaticPool):
        raise TypeError("Syncs cannot share one connection. Keep a SQLite database in a file.")
    # SQLAlchemy has no public name for the level that `create_engine` was given.
    given = getattr(engine.dialect, "_on_connect_isolation_level", None)
    if str(engine.get_execution_options().get("isolation_level", given)).upper() == "AUTOCOMMIT":
        raise TypeError("A sync cannot be rolled back under AUTOCOMMIT. Give it another engine.")
    if (session := type(database.config.sessions().sync_session)).get_bind is not Session.get_bind:
        raise TypeError(
            f"{session.__name__}.get_bind could send a sync's writes past the lease's check. "
            "Give SiteSync its own async_sessionmaker(primary_engine), with a session class that "
            "does not override get_bind. Your other sessions can stay as they are."
        )

    # On the connection, not the session, whose `before_commit` also fires for savepoints.
    event.listen(engine, "begin", _to_its_fence(Fence.before_begin))
    event.listen(engine, "commit", _to_its_fence(Fence.before_commit))
    event.listen(engine, "after_cursor_execute", _to_its_fence(Fence.after_a_statement))
    event.listen(engine, "before_cursor_execute", _refuse_late_queries)
    event.listen(engine, "handle_error", _notice_fault)
    return database


def _fence_of(db: Connection | None) -> Fence | None:
    return db.get_execution_options().get("site_sync_fence") if db else None


def _to_its_fence(method: Callable[[Fence, Connection], None]) -> Callable[..., None]:
    def listener(db: Connection, *_: object) -> None:
        if fence := _fence_of(db):
            method(fence, db)

    return listener


def _refuse_late_queries(*_: object) -> None:
    if (code := runner.current.get()) and (task := asyncio.current_task()):
        if code.is_over:
            raise Fenced("This code was left running after its attempt had moved on.")
        code.tasks_that_queried.add(task)


def _notice_fault(context: ExceptionContext) -> None:
    """Sees each database error before the function can catch or wrap it."""
    error, fence = context.original_exception, _fence_of(context.connection)
    # SQLAlchemy also counts a query that the function itself timed out as a disconnect.
    if fence is None or isinstance(error, TimeoutError | asyncio.CancelledError):
        return
    # With no execution context nothing was sent, so the error came from one of the app's types.
    was_sent = context.execution_context is not None
    if was_sent and (isinstance(error, OSError) or type(error).__name__ == ASYNCPG_GOODBYE):
        context.is_disconnect = True
    if context.is_disconnect or sqlstate(error).startswith(_PASSING_FAULTS) or _kept_waiting(error):
        fence.note(error)


def _kept_waiting(error: BaseException) -> bool:
    """Whether a statement ran out of time on someone else's row lock, and not by being slow."""
    details = getattr(error, "diag", error.__cause__)  # psycopg's, or asyncpg's
    doing = getattr(details, "context", None) or ""  # as in "while updating tuple (0,1)"
    return sqlstate(error) == _STATEMENT_TIMED_OUT and " tuple " in doing
