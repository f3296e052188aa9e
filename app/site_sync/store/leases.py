"""Take a site's lease, prove it, hand its claim on, or give it up.

The plain methods run inside `run_sync`, so that a step is one hop to the database, not several.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import uuid4

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam, select
from sqlalchemy.ext.asyncio import AsyncConnection
from sqlalchemy.orm import Session

from site_sync.exceptions import SiteBusy
from site_sync.records import Claim, Outcome
from site_sync.store.database import Database
from site_sync.store.dialects import now_plus, returnable
from site_sync.store.requests import Requests
from site_sync.store.schedule import Sql
from site_sync.store.waits import CLOSED_BREAKER, FRESH_START, History, Waits

NO_LEASE = {"lease_token": None, "lease_expires_at": None}
TENANCY = ("role", "search_path")  # what a function may change to act for its customer


@dataclass(frozen=True, kw_only=True)
class Lease:
    holder: dict[str, Any]  # the values with which a statement finds it
    claimed_at: datetime
    on_request: bool
    tenancy: dict[str, str]
    deaths: int  # in a row, if the attempt before this one died; else 0


class Leases:
    def __init__(self, database: Database) -> None:
        self.database, self.settings = database, database.settings
        self._requests, self._one_at_a_time = Requests(database), asyncio.Lock()
        self._lock_wait = self.settings.cleanup_seconds / 2
        schedule, table, owed = database.schedule, database.tables.owed, database.schedule.owed

        is_claim = (owed.site_id == database.site_id) & (owed.claim_id == bindparam("_claim"))
        self.is_held = is_claim & (owed.lease_token == bindparam("_token"))
        self.update_held = sa.update(table).where(self.is_held)
        # The queue retries a task only once a request for it has ended. An equal count is a
        # duplicate of a request that may well be alive.
        is_a_retry = owed.lease_retry_count < bindparam("_retry_count")
        update_free = sa.update(table).where(is_claim, schedule.unleased | is_a_retry)

        # This has PostgreSQL end a transaction, and free its locks, if the attempt freezes.
        longest_idle = self.settings.budget_seconds + self.settings.cleanup_seconds
        self.idling = database.timeouts(idle_in_transaction_session_timeout=longest_idle)
        self.limit_idling = select(*self.idling)
        self._limit_waiting = database.timeouts(lock_timeout=self._lock_wait)

        is_asked_for = sa.exists().where(self._requests.request.site_id == database.site_id)
        tenancy: list[Sql] = [
            sa.literal_column(f"current_setting('{name}')").label(name) for name in TENANCY
        ]
        self._take_over = update_free.values(
            lease_token=bindparam("_token"),
            lease_expires_at=now_plus(bindparam("_seconds", type_=sa.Float)),
            lease_retry_count=bindparam("_retry_count"),
            started_at=now_plus(0),
        ).returning(
            owed.claimed_at,
            owed.on_request,
            returnable(is_asked_for).label("is_asked_for"),
            *(tenancy if database.is_postgres else []),
            *self.idling,
            *self._limit_waiting,  # for `load`, which reads the app's table
        )
        self._take = self._take_over.where(owed.lease_token.is_(None))
        self._load = select(database.config.model, schedule.cadence).where(database.is_site)
        self.history = select(now_plus(0).label("now"), table).where(self.is_held).with_for_update()

        site = select(database.key).where(database.is_site)
        kept_site = site.with_for_update(read=True, key_share=True).scalar_subquery()
        self._prove = select(kept_site.is_not(None)).where(self.is_held).with_for_update()
        self._what_is_left = select(site.exists(), sa.exists().where(is_claim))
        self._swap = update_free.values(
            claim_id=bindparam("_new_claim"),
            enqueued_at=now_plus(0),
            lease_expires_at=now_plus(0),  # of a dead attempt, if there was one
        )

    def take(self, db: Connection, claim: Claim, seconds: float) -> Lease | None:
        """None if the claim is closed, or a live attempt has it. The caller commits."""
        holder = _finding(claim) | {"_token": str(uuid4())}
        terms, deaths = holder | {"_seconds": seconds}, 0
        if (row := db.execute(self._take, terms).first()) is None:
            db.execute(select(*self._limit_waiting))
            if (row := db.execute(self._take_over, terms).first()) is None:
                return None
            dead = db.execute(self.history, holder).mappings().one()
            site = Waits(dead["now"], self.settings).after_a_death(History.of(dead))
            db.execute(self.update_held, holder | vars(site))
            deaths = site.deaths
        # After a second death nothing runs, so the requests stay for the run that will.
        requested = row.is_asked_for and deaths < 2 and self._take_up_requests(db, claim, holder)
        return Lease(
            holder=holder,
            claimed_at=row.claimed_at,
            on_request=row.on_request or requested,
            tenancy={name: getattr(row, name) for name in TENANCY if self.database.is_postgres},
            deaths=deaths,
        )

    def _take_up_requests(self, db: Connection, claim: Claim, holder: dict[str, Any]) -> bool:
        """Returns whether one was a `sync_now`."""
        requests = self._requests.take_up(db, claim.site_id)
        if any(request.closes_breaker for request in requests):
            start_over = {"wait_until": None, **FRESH_START, **CLOSED_BREAKER}
            db.execute(self.update_held, holder | start_over)
        if urgent := any(request.urgent for request in requests):
            db.execute(self.update_held, holder | {"on_request": True})
        return urgent

    def load(self, session: Session, lease: Lease) -> tuple[Any, bool]:
        """The site as the app's session sees it, if it does, and whether it has a cadence.

        Loaded after the requests are taken up, it shows all that was committed with them.
        """
        site, cadence = session.execute(self._load, lease.holder).unique().first() or (None, None)
        if site is not None and cadence is None:
            # The session's own criteria may have changed the answer, and a sweep applies none.
            plain = select(self.database.schedule.cadence).where(self.database.is_site)
            cadence = session.connection().scalar(plain, lease.holder)
        return site, cadence is not None

    def prove(self, db: Connection, lease: Lease) -> tuple[bool, bool]:
        """Whether the lease is still held, and the site still there. If so, until `db` commits."""
        site_is_there = db.scalar(self._prove, lease.holder)
        return site_is_there is not None, bool(site_is_there)

    def leave_to_a_later_sweep(self, db: Connection, lease: Lease) -> None:
        """Close the claim with no outcome. The site keeps the wait that it has."""
        db.execute(self.update_held, lease.holder | {"claim_id": None, **NO_LEASE})

    async def release(self, lease: Lease, fault: str | None) -> None:
        """Free the claim for the queue's retry."""
        values = NO_LEASE | {"fault": fault} if fault else NO_LEASE
        async with self.database.transaction(self._lock_wait) as db:
            await db.execute(self.update_held, lease.holder | values)

    @asynccontextmanager
    async def spare_connection(self) -> AsyncIterator[AsyncConnection]:
        """Deliveries without a slot share one, however many of them Cloud Run sends here."""
        async with self._one_at_a_time, self.database.transaction(self._lock_wait) as db:
            yield db

    async def swap(self, claim: Claim, new: Claim) -> bool:
        """Give a free claim another id, which hands it to another task."""
        async with self.spare_connection() as db:
            swapped = await db.execute(self._swap, _finding(claim) | {"_new_claim": new.id})
        return bool(swapped.rowcount)

    async def site_exists(self, lease: Lease) -> bool:
        """For other transactions, which is so even if the attempt's own has deleted it."""
        async with self.spare_connection() as db:
            return bool(await db.scalar(self._what_is_left, lease.holder))

    async def explain_miss(self, claim: Claim) -> Outcome:
        """Why a write that needed this claim matched no row."""
        async with self.spare_connection() as db:
            site_exists, is_open = (await db.execute(self._what_is_left, _finding(claim))).one()
        if not site_exists:
            return Outcome.VANISHED
        if not is_open:
            return Outcome.DUPLICATE
        raise SiteBusy("Another attempt holds the site's lease.")


def _finding(claim: Claim) -> dict[str, Any]:
    return {"_site": claim.site_id, "_claim": claim.id, "_retry_count": claim.retry_count}
