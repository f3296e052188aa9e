"""What is known about a site: its sync columns, and the records that the protocol passes around."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any
from uuid import UUID

from sqlalchemy import DateTime, Float, Index, Integer, String, Text, event, func
from sqlalchemy.orm import Mapped, Mapper, mapped_column

BREAKER_OPENS_AT = 7

SiteId = UUID | int | str


class Outcome(StrEnum):
    SYNCED = "synced"
    FAILED = "failed"
    OVER_BUDGET = "over_budget"
    VANISHED = "vanished"
    DUPLICATE = "duplicate"
    DEFERRED = "deferred"


class UnknownSite(LookupError):
    """No site has this id."""


class SiteBusy(Exception):
    """Someone else holds the site's lease or its row."""


@dataclass(frozen=True, kw_only=True)
class Claim:
    site_id: SiteId
    id: str


@dataclass(frozen=True, kw_only=True)
class Result:
    outcome: Outcome
    seconds: float = 0
    error: BaseException | None = None
    opened_breaker: bool = False


class SyncState:
    """Adds the sync columns to the app's site model. The app reads them; site-sync writes them."""

    last_sync_attempted_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
    last_synced_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
    last_sync_outcome: Mapped[str | None] = mapped_column(String(16))
    last_sync_error: Mapped[str | None] = mapped_column(Text)
    last_sync_seconds: Mapped[float | None] = mapped_column(Float)
    consecutive_sync_failures: Mapped[int] = mapped_column(Integer, server_default="0")

    sync_claim_id: Mapped[str | None] = mapped_column(String(36))
    sync_task_enqueued_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
    sync_lease_token: Mapped[str | None] = mapped_column(String(36))
    sync_lease_expires_at: Mapped[datetime | None] = mapped_column(DateTime(timezone=True))
    sync_repairs: Mapped[int] = mapped_column(Integer, server_default="0")

    # Dates the wait of a site that has never been claimed.
    sync_tracked_since: Mapped[datetime] = mapped_column(
        DateTime(timezone=True), server_default=func.now()
    )


# An event, because `__table_args__` on the mixin would lose to the model's own.
@event.listens_for(SyncState, "after_mapper_constructed", propagate=True)
def _index_open_claims(mapper: Mapper[Any], _: type) -> None:
    claim = mapper.c.sync_claim_id
    if mapper.inherits is None or "sync_claim_id" not in mapper.inherits.c:
        # Not unique: that would make the column a key, whose updates wait for child inserts.
        is_open = claim.is_not(None)
        name = f"ix_{claim.table.name}_open_claims"
        Index(name, claim, postgresql_where=is_open, sqlite_where=is_open)
