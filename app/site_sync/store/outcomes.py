"""Close a claim with its outcome. That is a sync's one update of the app's row."""

from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Connection, bindparam, case, func, select

from site_sync.records import Outcome, Result
from site_sync.store.dialects import in_utc, least, now_plus
from site_sync.store.leases import NO_LEASE, Lease, Leases
from site_sync.store.schedule import NOW
from site_sync.store.waits import History, Waits


class Outcomes:
    def __init__(self, leases: Leases) -> None:
        self._leases, database = leases, leases.database
        schedule, site = database.schedule, database.sites.c

        forget = sa.delete(database.tables.owed).where(leases.is_held)
        self._forget = forget.returning(schedule.owed.stalled_at)
        facts = select(
            schedule.cadence, schedule.failures, schedule.reconnected, site.last_sync_attempted_at
        )
        self._facts = facts.select_from(schedule.fleet).where(database.is_site)

        # The claim's time and not the run's, so that cadences do not drift.
        self._stamp = database.update_sites.where(database.is_site).values(
            last_sync_attempted_at=bindparam("_claimed_at"),
            last_sync_outcome=bindparam("_outcome"),
            last_sync_error=bindparam("_error"),
        )
        seconds = bindparam("_seconds", type_=sa.Float)
        self._stamp_a_success = self._stamp.values(
            last_synced_at=now_plus(0), last_sync_seconds=seconds, consecutive_sync_failures=0
        )
        # Most deliveries end this way, and PostgreSQL can do it all in one round trip.
        forgotten = self._forget.cte()
        stamped = self._stamp_a_success.where(select(forgotten).exists()).returning(database.key)
        self._forget_and_stamp = select(
            forgotten.c.stalled_at, select(stamped.cte()).exists(), *leases.idling
        )

        # This may overwrite an inline sweep's time, so keep what that said about being overdue.
        owed_since = now_plus(least(schedule.owed_at, NOW) - NOW)
        self._stamp_another = self._stamp.values(
            last_sync_seconds=func.coalesce(func.nullif(seconds, 0), site.last_sync_seconds),
            consecutive_sync_failures=bindparam("_failures"),
            sync_tracked_since=case(
                (schedule.taken_over, owed_since), else_=site.sync_tracked_since
            ),
        )

    def record(self, db: Connection, lease: Lease, result: Result) -> Result | None:
        """None if the lease is lost, and `vanished` if the site is gone. The caller commits."""
        stamp = lease.holder | {
            "_claimed_at": lease.claimed_at,
            "_outcome": result.outcome.value,
            "_error": result.summary,
            "_seconds": result.seconds,
        }
        if result.outcome is Outcome.SYNCED:
            return self._record_a_success(db, result, stamp)
        if result.outcome is not Outcome.VANISHED:
            return self._record_and_remember(db, lease, result, stamp)
        if db.execute(self._forget, stamp).first() is None:
            return None
        db.execute(self._stamp, stamp)  # of a site that is only hidden from the app's session
        return result

    def _record_a_success(
        self, db: Connection, result: Result, stamp: dict[str, object]
    ) -> Result | None:
        closed: Any
        if self._leases.database.is_postgres:
            closed = db.execute(self._forget_and_stamp, stamp).first()
        elif closed := db.execute(self._forget, stamp).first():
            closed = closed.stalled_at, db.execute(self._stamp_a_success, stamp).rowcount
        if closed is None:
            return None
        stalled_at, site_is_there, *_ = closed
        if not site_is_there:
            return Result(outcome=Outcome.VANISHED)
        return replace(result, recovered=True) if stalled_at else result

    def _record_and_remember(
        self, db: Connection, lease: Lease, result: Result, stamp: dict[str, object]
    ) -> Result | None:
        leases = self._leases
        if (row := db.execute(leases.history, lease.holder).mappings().first()) is None:
            return None
        if (facts := db.execute(self._facts, lease.holder).first()) is None:
            return self.record(db, lease, Result(outcome=Outcome.VANISHED))

        cadence, failures, reconnected, last_claimed_at = facts
        before = replace(History.of(row), failures=failures)
        if failures and before.counted_at is None:  # its row was deleted, as during a pause
            before = replace(before, counted_at=in_utc(last_claimed_at))
        waits = Waits(row["now"], leases.settings)
        site = waits.after_an_outcome(before, result, cadence=cadence, reconnected=reconnected)
        db.execute(leases.update_held, lease.holder | {"claim_id": None, **NO_LEASE, **vars(site)})
        db.execute(self._stamp_another, stamp | {"_failures": site.failures})
        return replace(result, opened_breaker=site.is_stalled and not before.is_stalled)
