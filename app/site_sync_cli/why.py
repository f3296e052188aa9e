"""Give one verdict on a site, and the next step. Reads the database alone."""

import argparse
import shlex
from datetime import timedelta
from typing import Any

from sqlalchemy import func, select

from site_sync import SiteSync
from site_sync.store import Store
from site_sync_cli import options, target
from site_sync_cli.states import state_of
from site_sync_cli.terminal import Answer, say, show, span, table, utc

VERDICTS = {
    "running": (
        "An attempt holds its lease.",
        "Wait. It ends, or its lease does, by {sync_lease_expires_at:%H:%M:%S} UTC.",
    ),
    "died_mid_run": (
        "An attempt's lease ran out with no outcome, so its instance crashed or froze.",
        "The queue retries it. If this repeats, look in the logs for out-of-memory kills.",
    ),
    "not_enqueued": (
        "It is claimed, but its task is not known to have reached the queue.",
        "The next sweep sends it, or `site-sync replay` now. If that fails: `site-sync doctor`.",
    ),
    "queued": (
        "Its task is waiting for a slot or for a retry.",
        "Wait. If the queue moves too slowly, run `site-sync capacity`.",
    ),
    "lost": (
        "Its task has had no outcome for over {stuck_after}: it is gone, or the queue is paused.",
        "Run `site-sync replay`, which asks the queue and repairs only what is gone.",
    ),
    "breaker_open": (
        "It failed {consecutive_sync_failures} times in a row, last with {last_sync_error}",
        "Fix that, then run `site-sync reconnect {site}`.",
    ),
    "no_cadence": (
        "It matches no cadence, so no sweep will claim it.",
        "Give it one in `cadence`, or run `site-sync sync {site}` once.",
    ),
    "behind_the_cap": (
        "It is due, but {ahead:,} sites come first and at most {cap:,} claims may be open.",
        "Run `site-sync capacity`, or `site-sync sync {site}` to go first.",
    ),
    "due": (
        "It is due, and there is room for it.",
        "The next sweep claims it. If none comes within {interval}, check the scheduler job.",
    ),
    "failed": (
        "Its last sync failed with {last_sync_error}",
        "Fix that, then run `site-sync sync {site}` or wait until {due_at:%Y-%m-%d %H:%M} UTC.",
    ),
    "over_budget": (
        "Its last sync was stopped after {last_sync_seconds:.0f} s; uncommitted writes were lost.",
        "Speed up the connector, or raise `sync_budget_seconds` on a dedicated worker.",
    ),
    "not_due": (
        "It syncs every {cadence}, and is next due at {due_at:%Y-%m-%d %H:%M} UTC.",
        "Nothing. `site-sync sync {site}` syncs it now.",
    ),
}
TIMES = (
    "last_sync_attempted_at",
    "last_synced_at",
    "sync_task_enqueued_at",
    "sync_lease_expires_at",
)
FACTS = (
    "last_sync_outcome",
    "last_sync_error",
    "last_sync_seconds",
    "consecutive_sync_failures",
    "sync_repairs",
)


configure = options.for_one_site


def run(args: argparse.Namespace) -> int:
    async def work(_: SiteSync, store: Store) -> Answer:
        return await explain(store, await target.find_site(store, args.site))

    settings = target.load_settings(args, needs_queue=False)
    show(args, target.with_database(args, settings, work), render)
    return 0


async def explain(store: Store, site_id: Any) -> Answer:
    c, settings = store.c, store.settings
    query = select(state_of(store), store.cadence, *(c[name] for name in TIMES + FACTS))
    async with store.engine.connect() as db:
        row = (await db.execute(query.where(store.is_site), {"_site": site_id})).one()
        verdict, cadence, *values = row
        facts = dict(zip(TIMES + FACTS, values, strict=True))
        attempted, ahead = facts["last_sync_attempted_at"], 0
        if verdict == "due":
            stamp = c.last_sync_attempted_at
            older = stamp.is_(None) | (stamp <= attempted if attempted else False)
            first = (store.cadence < cadence) | ((store.cadence == cadence) & older)
            rivals = select(func.count()).where(store.claimed | (store.due & first))
            ahead = (await db.execute(rivals)).scalar_one() - 1

    if ahead >= settings.max_outstanding:
        verdict = "behind_the_cap"
    elif verdict == "not_due" and facts["last_sync_outcome"] in ("failed", "over_budget"):
        verdict = facts["last_sync_outcome"]
    facts |= {name: utc(facts[name]) for name in TIMES}
    due_at = None
    if attempted and cadence:
        due_at = utc(attempted + timedelta(seconds=cadence - store.early))
    words = facts | {
        "last_sync_error": facts["last_sync_error"] or "an error that was not recorded.",
        "site": shlex.quote(str(site_id)),
        "ahead": ahead,
        "cap": settings.max_outstanding,
        "due_at": due_at,
        "cadence": span(cadence or 0),
        "interval": span(settings.sweep_interval_seconds),
        "stuck_after": span(settings.stuck_after_seconds),
    }
    reason, next_step = (text.format_map(words) for text in VERDICTS[verdict])
    return {
        "site_id": str(site_id),
        "verdict": verdict,
        "reason": reason,
        "next_step": next_step,
        "columns": facts,
    }


def render(answer: Answer) -> None:
    say(f"{answer['site_id']}: {answer['verdict'].replace('_', ' ')}", "bold")
    say(answer["reason"])
    say(f"Next: {answer['next_step']}")
    say("")
    shown = {name: value for name, value in answer["columns"].items() if value is not None}
    table(
        ["Column", "Value"], ((k, round(v, 2) if type(v) is float else v) for k, v in shown.items())
    )
