"""Every SQL statement. All times are the database's, so instances need no common clock."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, bindparam, case, func, or_, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.orm import Session, class_mapper

from site_sync.dialects import new_id, now_plus
from site_sync.fleet import Fleet
from site_sync.logs import describe
from site_sync.settings import MAX_OUTSTANDING, Settings
from site_sync.state import (
    BREAKER_OPENS_AT,
    Claim,
    Outcome,
    Result,
    SiteBusy,
    SiteId,
    UnknownSite,
)

DAY = 86_400
SWEEP_LOCK_WAIT_SECONDS = 60
CALLER_LOCK_WAIT_SECONDS = 5
LOCK_NOT_AVAILABLE = "55P03"

_NO_LEASE = {"sync_lease_token": None, "sync_lease_expires_at": None}
_NEW_CLAIM = {"sync_claim_id": new_id(), "sync_task_enqueued_at": None, **_NO_LEASE}


class Store:
    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        self.fleet, self.settings, self.engine = fleet, settings, fleet.engine()
        self._postgres = self.engine.name == "postgresql"
        self._isolation: Any = "READ COMMITTED" if self._postgres else "SERIALIZABLE"
        self._lock_wait = settings.cleanup_seconds / 2
        self._idle = settings.budget_seconds + settings.cleanup_seconds
        self.key, self.c = fleet.key, fleet.table.c
        # Bookkeeping is no edit to a site, so the app's `onupdate` columns keep their values.
        self.update = sa.update(fleet.table).values({col: col for col in self.c if col.onupdate})
        self._name_the_conditions()
        self._prepare_for_deliveries()

    def _name_the_conditions(self) -> None:
        c = self.c
        id_type = sa.BigInteger() if self.fleet.id_type is int else self.key.type
        self.is_site = self.key == bindparam("_site", type_=id_type)
        self.cadence = self._per_cadence(sa.literal)
        self.claimed = c.sync_claim_id.is_not(None)
        self.stalled = c.consecutive_sync_failures >= BREAKER_OPENS_AT
        self.unleased = or_(c.sync_lease_token.is_(None), c.sync_lease_expires_at <= now_plus(0))
        attempted = c.last_sync_attempted_at
        # Half an interval early, or a daily site would slip one tick a day.
        self.early = early = self.settings.sweep_interval_seconds / 2
        self.due = sa.and_(
            ~self.claimed,
            ~self.stalled,
            self._per_cadence(lambda s: attempted.is_(None) | (attempted <= ago(s - early))),
        )
        self.overdue = ~self.stalled & self._per_cadence(
            lambda s: case(
                (self.claimed, attempted < ago(s)),
                (attempted.is_(None), c.sync_tracked_since < ago(s)),
                else_=attempted < ago(2 * s),
            )
        )

    def _prepare_for_deliveries(self) -> None:
        """Build once what every delivery runs."""
        c = self.c
        self._is_free = self.is_site & (c.sync_claim_id == bindparam("_claim")) & self.unleased
        self._is_held = self.is_site & (c.sync_lease_token == bindparam("_token"))
        # As conditions, the limits are set before the row is locked and cost no round trip.
        run_limits = self._limits(idle=self._idle)
        self._limit_idling = select(run_limits)
        lease_limits = self._limits(idle=self._idle, lock=self._lock_wait)
        self._lease = select(self.fleet.model).from_statement(
            self.update.where(self._is_free, lease_limits)
            .values(
                sync_lease_token=bindparam("_token"),
                sync_lease_expires_at=now_plus(bindparam("_seconds", type_=sa.Float)),
                sync_task_enqueued_at=func.coalesce(c.sync_task_enqueued_at, now_plus(0)),
            )
            .returning(*c)
        )
        mapper = class_mapper(self.fleet.model)
        self._eager = {a.key for a in mapper.column_attrs if not a.deferred}
        self._eager |= {
            r.key for r in mapper.relationships if r.lazy in ("joined", "subquery", False)
        }
        held = self.update.where(self._is_held)
        self._prove = held.values(sync_lease_token=c.sync_lease_token)
        self._release = held.values(_NO_LEASE)
        close = self._release.where(run_limits).returning(c.consecutive_sync_failures)
        close = close.values(
            sync_claim_id=None,
            sync_task_enqueued_at=None,
            sync_repairs=0,
            last_sync_outcome=bindparam("_outcome"),
            last_sync_seconds=bindparam("_seconds"),
            last_sync_error=bindparam("_error"),
        )
        self._record = {
            Outcome.SYNCED: close.values(consecutive_sync_failures=0, last_synced_at=now_plus(0)),
            Outcome.FAILED: close.values(consecutive_sync_failures=c.consecutive_sync_failures + 1),
            Outcome.OVER_BUDGET: close,
        }

    # Sweeps. A running sync may hold its site's row for minutes, so these skip locked rows.

    async def claim_due(self) -> int:
        async with self.transaction() as db:
            # One sweep at a time, or two could each fill the same room.
            if self._postgres:
                name = f"site-sync {self.fleet.table.fullname}"
                await db.execute(select(func.pg_advisory_xact_lock(func.hashtext(name))))
            else:
                await db.execute(self.update.where(sa.false()).values(_NO_LEASE))
            outstanding = await db.execute(select(func.count()).where(self.claimed))
            room = self.settings.max_outstanding - outstanding.scalar_one()
            if room <= 0:
                return 0
            order = self.cadence, self.c.last_sync_attempted_at.nulls_first()
            due = select(self.key).where(self.due).order_by(*order)
            # A sort beneath a row lock keeps the whole fleet; this one keeps only the leaders,
            # with some to spare for those that turn out to be locked.
            leaders = due.limit(room + 1000).correlate(None)
            claim = self._update_unlocked(due.where(self.key.in_(leaders)).limit(room))
            claimed = await db.execute(
                claim.values(last_sync_attempted_at=now_plus(0), **_NEW_CLAIM)
            )
            return len(claimed.all())

    async def unsent(self) -> list[Claim]:
        return await self._claims(self.c.sync_task_enqueued_at.is_(None))

    async def quiet(self) -> list[Claim]:
        """Enqueued claims that no attempt is working on."""
        return await self._claims(self.c.sync_task_enqueued_at.is_not(None) & self.unleased)

    async def stuck(self) -> list[Claim]:
        """Quiet claims past the cutoff, which each repair doubles, up to a day."""
        first = self.settings.stuck_after_seconds
        doubled = {n: ago(first * 2**n) for n in range(32) if n == 0 or first * 2**n < DAY}
        cutoff = case(doubled, value=self.c.sync_repairs, else_=ago(max(first, DAY)))
        return await self._claims((self.c.sync_task_enqueued_at < cutoff) & self.unleased)

    async def mark_sent(self, claims: Sequence[Claim]) -> None:
        unsent = self.c.sync_task_enqueued_at.is_(None)
        await self._update_claims(claims, unsent, sync_task_enqueued_at=now_plus(0))

    async def repair(self, claims: Sequence[Claim]) -> list[Any]:
        """Swap lost claims for new ones, and return each site's id and count of repairs."""
        repairs = self.c.sync_repairs + 1
        return await self._update_claims(claims, self.unleased, sync_repairs=repairs, **_NEW_CLAIM)

    async def count_overdue(self) -> int:
        async with self.transaction() as db:
            return (await db.execute(select(func.count()).where(self.overdue))).scalar_one()

    # Deliveries. The plain methods go through `run_sync`, so that a step is one hop, not several.

    def lease(self, session: Session, claim: Claim, token: str, seconds: float) -> Any:
        """Return the site if this attempt now holds its lease, else None."""
        values = {"_site": claim.site_id, "_claim": claim.id, "_token": token, "_seconds": seconds}
        with _busy_if_locked():
            site = session.scalars(self._lease, values).unique().one_or_none()
        session.commit()
        if site is not None and self._eager & sa.inspect(site).unloaded:
            session.refresh(site)  # RETURNING can neither join nor compute
            session.commit()
        return site

    def limit_idling(self, db: Connection) -> None:
        """Have PostgreSQL end this transaction, and free its locks, if the attempt freezes."""
        db.execute(self._limit_idling)

    def prove(self, db: Connection, site_id: SiteId, token: str) -> bool:
        """Whether the lease is still this token's. If so, it stays so until `db` commits."""
        values = {"_site": site_id, "_token": token}
        if db.execute(self._prove, values).rowcount:
            return True
        # If others still see the lease, it is this transaction that has deleted the site.
        with db.engine.connect() as other:
            return other.scalar(select(self.key).where(self._is_held), values) is not None

    def record(self, db: Connection, site_id: SiteId, token: str, result: Result) -> int | None:
        """Close the claim and return the site's failures, or None if the lease is lost."""
        values = {
            "_site": site_id,
            "_token": token,
            "_outcome": result.outcome.value,
            "_seconds": result.seconds,
            "_error": describe(result.error) if result.error is not None else None,
        }
        failures: int | None = db.scalar(self._record[result.outcome], values)
        return failures

    async def release(self, site_id: SiteId, token: str) -> None:
        async with self.transaction(self._lock_wait) as db:
            await db.execute(self._release, {"_site": site_id, "_token": token})

    async def swap(self, claim: Claim, new: Claim) -> bool:
        swap = self.update.where(self._is_free).values({**_NEW_CLAIM, "sync_claim_id": new.id})
        async with self.transaction(self._lock_wait) as db:
            swapped = await db.execute(swap, {"_site": claim.site_id, "_claim": claim.id})
            return bool(swapped.rowcount)

    async def explain_miss(self, claim: Claim) -> Outcome:
        """Why a write that needed this claim matched no row."""
        async with self.engine.connect() as db:
            query = select(self.c.sync_claim_id).where(self.is_site)
            site = (await db.execute(query, {"_site": claim.site_id})).one_or_none()
        if site is None:
            return Outcome.VANISHED
        if site.sync_claim_id != claim.id:
            return Outcome.DUPLICATE
        raise SiteBusy("Another attempt holds the site's lease.")

    # The app's own calls.

    async def claim_now(self, site_id: SiteId) -> tuple[bool, Claim | None]:
        """Return whether a claim was opened, and the site's open claim if it lacks a task."""
        claim = self.update.where(self.is_site, ~self.claimed)
        claim = claim.values(last_sync_attempted_at=now_plus(0), **_NEW_CLAIM)
        query = select(self.key, self.c.sync_claim_id, self.c.sync_task_enqueued_at)
        async with self.transaction(CALLER_LOCK_WAIT_SECONDS) as db:
            opened = bool((await db.execute(claim, {"_site": site_id})).rowcount)
            site = (await db.execute(query.where(self.is_site), {"_site": site_id})).one_or_none()
        if site is None:
            raise UnknownSite(site_id)
        unsent = site.sync_claim_id and not site.sync_task_enqueued_at
        return opened, Claim(site_id=site[0], id=site.sync_claim_id) if unsent else None

    async def close_breaker(self, site_id: SiteId) -> None:
        close = self.update.where(self.is_site).values(consecutive_sync_failures=0)
        async with self.transaction(CALLER_LOCK_WAIT_SECONDS) as db:
            if not (await db.execute(close, {"_site": site_id})).rowcount:
                raise UnknownSite(site_id)

    # Shared parts.

    @asynccontextmanager
    async def transaction(
        self, lock_wait: float = SWEEP_LOCK_WAIT_SECONDS
    ) -> AsyncIterator[AsyncConnection]:
        async with self.engine.connect() as db:
            # Whatever the app's own level, a count must see what committed during a lock wait.
            await db.execution_options(isolation_level=self._isolation)
            with _busy_if_locked():
                idle = max(lock_wait, min(self._idle, SWEEP_LOCK_WAIT_SECONDS))
                await db.execute(select(self._limits(idle=idle, lock=lock_wait)))
                yield db
            await db.commit()

    def _limits(self, idle: float, lock: float | None = None) -> ColumnElement[bool]:
        """Always true. Bounds how long its transaction may sit idle, and wait for a lock."""
        limits = {"idle_in_transaction_session_timeout": idle, "lock_timeout": lock}
        calls = [
            func.set_config(name, str(math.ceil(seconds * 1000)), True)
            for name, seconds in limits.items()
            if seconds
        ]
        set_once = select(func.concat(*calls)).scalar_subquery()
        return set_once.is_not(None) if self._postgres else sa.true()

    async def _claims(self, condition: ColumnElement[bool]) -> list[Claim]:
        query = select(self.key, self.c.sync_claim_id).where(self.claimed, condition)
        order = self.cadence, self.c.last_synced_at.nulls_first(), self.key
        async with self.transaction() as db:
            rows = await db.execute(query.order_by(*order).limit(MAX_OUTSTANDING))
        return [Claim(site_id=site_id, id=claim_id) for site_id, claim_id in rows]

    async def _update_claims(
        self, claims: Sequence[Claim], condition: ColumnElement[bool], **values: object
    ) -> list[Any]:
        rows: list[Any] = []
        for start in range(0, len(claims), 1000):
            ids = [claim.id for claim in claims[start : start + 1000]]
            sites = select(self.key).where(self.c.sync_claim_id.in_(ids), condition)
            async with self.transaction() as db:
                rows += await db.execute(self._update_unlocked(sites).values(values))
        return rows

    def _update_unlocked(self, sites: sa.Select[Any]) -> sa.Update:
        picked = sites.with_for_update(key_share=True, skip_locked=True).cte("picked")
        update = self.update.where(self.key.in_(select(picked)))
        return update.returning(self.key, self.c.sync_repairs)

    def _per_cadence(self, value: Callable[[float], ColumnElement[Any]]) -> ColumnElement[Any]:
        """`value` of the seconds in the shortest cadence that a site matches, else NULL."""
        cadences = self.fleet.cadences.items()
        return case(*((matches, value(period.total_seconds())) for period, matches in cadences))


def ago(seconds: float) -> ColumnElement[Any]:
    return select(now_plus(-seconds)).scalar_subquery()  # a subquery runs once, not once a row


@contextmanager
def _busy_if_locked() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) == LOCK_NOT_AVAILABLE:
            raise SiteBusy("Another transaction holds the site's row.") from error
        raise
