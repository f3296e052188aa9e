"""Where a site stands in the protocol, as far as the database can tell."""

from sqlalchemy import ColumnElement, case, func, select

from site_sync.store import Store, ago


def state_of(store: Store) -> ColumnElement[str]:
    c = store.c
    # Only the queue knows whether it still has a task. While it is seen to be working through
    # claims at least as old as this one, a long wait is backlog.
    running = select(func.min(c.last_sync_attempted_at)).where(store.claimed, ~store.unleased)
    backlog = running.correlate(None).scalar_subquery() <= c.last_sync_attempted_at
    open_claim = case(
        (~store.unleased, "running"),
        (c.sync_lease_token.is_not(None), "died_mid_run"),
        (c.sync_task_enqueued_at.is_(None), "not_enqueued"),
        (backlog, "queued"),
        (c.sync_task_enqueued_at < ago(store.settings.stuck_after_seconds), "lost"),
        else_="queued",
    )
    return case(
        (store.claimed, open_claim),
        (store.stalled, "breaker_open"),
        (store.due, "due"),
        (store.cadence.is_(None), "no_cadence"),
        else_="not_due",
    )
