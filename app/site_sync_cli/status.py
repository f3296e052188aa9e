"""Count the sites by state and last outcome, list the overdue ones, and chart sync durations."""

import argparse
import asyncio
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from sqlalchemy import Select, func, literal_column, select

from site_sync import SiteSync
from site_sync.store import Store
from site_sync_cli import options, target
from site_sync_cli.states import state_of
from site_sync_cli.terminal import Answer, console, say, show, table, utc

BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 1)  # shares of the budget


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_app(parser)
    options.add_json(parser)
    parser.add_argument(
        "--limit",
        type=options.positive(int),
        default=10,
        help="how many overdue sites to list (default: 10)",
    )


def run(args: argparse.Namespace) -> int:
    async def work(_: SiteSync, store: Store) -> Answer:
        return await summarise(store, args.limit)

    settings = target.load_settings(args, needs_queue=False)
    show(args, target.with_database(args, settings, work), render)
    return 0


async def summarise(store: Store, limit: int) -> Answer:
    async def rows(query: Select[*tuple[Any, ...]]) -> Sequence[Any]:
        async with store.engine.connect() as db:
            return (await db.execute(query)).all()

    c, state = store.c, state_of(store).label("sync_state")
    waiting_since = func.coalesce(c.last_sync_attempted_at, c.sync_tracked_since)
    hundredths = func.round(c.last_sync_seconds * literal_column("100"))
    groups, overdue, durations = await asyncio.gather(
        rows(
            select(state, c.last_sync_outcome, func.count(), func.count().filter(store.overdue))
            .select_from(store.fleet.table)
            .group_by(state, c.last_sync_outcome)
        ),
        rows(
            select(store.key, state, c.last_synced_at)
            .where(store.overdue)
            .order_by(waiting_since)
            .limit(limit)
        ),
        rows(select(hundredths, func.count()).group_by(hundredths)),
    )

    states, outcomes = Counter[str](), Counter[str]()
    for name, outcome, sites, _ in groups:
        states[name] += sites
        outcomes[outcome or "none_yet"] += sites
    measured = sorted((value / 100, sites) for value, sites in durations if value is not None)
    return {
        "sites": states.total(),
        "states": dict(states.most_common()),
        "last_outcomes": dict(outcomes.most_common()),
        "overdue": sum(late for *_, late in groups),
        "most_overdue": [
            {"site_id": str(site_id), "state": name, "last_synced_at": utc(synced)}
            for site_id, name, synced in overdue
        ],
        "durations": _distribution(measured, store.settings.budget_seconds),
    }


def _distribution(measured: list[tuple[float, int]], budget: float) -> Answer:
    """`measured` is each duration, in rising order, with the sites that took it."""
    so_far = list(accumulate(sites for _, sites in measured))

    def percentile(share: float) -> float | None:
        return measured[bisect_left(so_far, share * so_far[-1])][0] if measured else None

    edges = [round(share * budget, 6) for share in BUCKETS]
    buckets = Counter[int]()
    for seconds, sites in measured:
        buckets[sum(seconds >= edge for edge in edges)] += sites
    return {
        "budget": budget,
        "p50": percentile(0.5),
        "p95": percentile(0.95),
        "max": percentile(1),
        "histogram": [
            {"under": edge, "sites": buckets[n]} for n, edge in enumerate([*edges, None])
        ],
    }


def render(answer: Answer) -> None:
    say(f"{answer['sites']:,} sites, {answer['overdue']:,} overdue.", "bold")
    say("")
    if not answer["sites"]:
        return
    for heading, counts in (("State", answer["states"]), ("Last outcome", answer["last_outcomes"])):
        table([heading, ">Sites"], ((name.replace("_", " "), n) for name, n in counts.items()))
    if late := answer["most_overdue"]:
        rows = (
            (s["site_id"], s["state"].replace("_", " "), s["last_synced_at"] or "never")
            for s in late
        )
        table(["Most overdue", "State", "Last synced"], rows)

    durations = answer["durations"]
    if durations["max"] is None:
        say("No sync has been timed yet.")
        return
    bar = "#" if console.options.ascii_only else "█"
    tallest = max(bucket["sites"] for bucket in durations["histogram"])
    table(
        ["Last sync took", ">Sites", ""],
        (
            (
                f"under {under:.4g} s" if under else "the whole budget",
                n,
                bar * -(-30 * n // tallest),
            )
            for under, n in map(dict.values, durations["histogram"])
        ),
    )
    budget = durations["budget"]
    marks = (f"{k} {durations[k]:g} s ({durations[k] / budget:.0%})" for k in ("p50", "p95", "max"))
    say(f"{', '.join(marks)} of a {budget:.4g} s budget.")
