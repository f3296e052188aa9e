"""Work out whether the fleet fits its cadences, which limit binds, and which input to change."""

import argparse
import math
from dataclasses import dataclass, replace

from sqlalchemy import func, select

from site_sync import SiteSync
from site_sync.settings import MAX_OUTSTANDING, Settings
from site_sync.store import DAY, Store
from site_sync_cli import CommandError, options, target
from site_sync_cli.terminal import Answer, say, show, span, table
from site_sync_local.wiring import Wiring


@dataclass(frozen=True, kw_only=True)
class Tier:
    cadence: float
    sites: float
    seconds: float  # the mean sync; 0 if none has been timed


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if the fleet fits and 1 if it does not."
    options.add_app(parser, required=False)
    options.add_json(parser)
    what_if = parser.add_argument_group("what if", "Without --app, give --sites and --seconds.")
    for flag, kind, meaning in [
        ("--sites", int, "the fleet's size; with --app, in today's mix of cadences"),
        ("--seconds", float, "the mean duration of a sync"),
        ("--cadence-hours", float, "one cadence for every site (without --app: 24)"),
        ("--slots", int, "slots_per_instance"),
        ("--instances", int, "max_instances of the service that syncs (without --plan: 3)"),
        ("--max-outstanding", int, "sweep.max_outstanding"),
        ("--interval-minutes", float, "sweep.interval_minutes"),
    ]:
        what_if.add_argument(flag, type=options.positive(kind), metavar="N", help=meaning)
    what_if.add_argument(
        "--worker", action=argparse.BooleanOptionalAction, help="whether a worker runs the syncs"
    )


def run(args: argparse.Namespace) -> int:
    settings = target.load_settings(args, needs_queue=False)
    if not (args.app or args.sites):
        raise CommandError("Give --app to measure the fleet, or --sites and --seconds.")
    measured = target.with_database(args, settings, measure) if args.app else []
    answer = judge(suppose(measured, args), settings, args)
    show(args, answer, render)
    return 0 if answer["fits"] else 1


async def measure(_: SiteSync, store: Store) -> list[Tier]:
    cadence, seconds = store.cadence.label("sync_cadence"), store.c.last_sync_seconds
    query = select(cadence, func.count(), func.count(seconds), func.sum(seconds))
    async with store.engine.connect() as db:
        rows = [r for r in await db.execute(query.where(~store.stalled).group_by(cadence)) if r[0]]
    overall = sum(total or 0 for *_, total in rows) / max(1, sum(timed for *_, timed, _ in rows))
    return [
        Tier(cadence=period, sites=sites, seconds=total / timed if timed else overall)
        for period, sites, timed, total in sorted(rows)
    ]


def suppose(tiers: list[Tier], args: argparse.Namespace) -> list[Tier]:
    if args.sites:
        tiers = tiers or [Tier(cadence=DAY, sites=1, seconds=0)]
        growth = args.sites / sum(tier.sites for tier in tiers)
        tiers = [replace(tier, sites=tier.sites * growth) for tier in tiers]
    if args.seconds:
        tiers = [replace(tier, seconds=args.seconds) for tier in tiers]
    if args.cadence_hours:
        tiers = [replace(tier, cadence=args.cadence_hours * 3600) for tier in tiers]
    if not any(tier.seconds for tier in tiers):
        raise CommandError("No sync has been timed yet. Give --seconds, and --sites if need be.")
    return tiers


def judge(tiers: list[Tier], settings: Settings, args: argparse.Namespace) -> Answer:
    wiring = args.wiring or Wiring()
    slots = args.slots or settings.slots
    instances = args.instances or wiring.max_concurrent_dispatches // int(wiring.setting("slots"))
    cap = args.max_outstanding or settings.max_outstanding
    interval = (args.interval_minutes or 0) * 60 or settings.sweep_interval_seconds
    shared = settings.task_url == settings.sweep_url if args.worker is None else not args.worker

    # A site is claimed on the tick nearest to its cadence.
    daily = [
        t.sites * DAY / (max(1, math.ceil(t.cadence / interval - 0.5)) * interval) for t in tiers
    ]
    busy = sum(syncs * tier.seconds for syncs, tier in zip(daily, tiers, strict=True)) / DAY
    per_sweep = sum(daily) * interval / DAY
    slowest, shortest = max(t.seconds for t in tiers), min(t.cadence for t in tiers)

    more_slots = (
        f"Raise max_instances to {math.ceil(busy / slots)}, "
        f"or slots_per_instance to {math.ceil(busy / instances)}."
    )
    own_worker = f"Add a worker, or raise slots_per_instance to {math.ceil(busy)}."
    higher_cap = "Lower sweep.interval_minutes."
    if per_sweep <= MAX_OUTSTANDING:
        higher_cap = f"Raise sweep.max_outstanding to {math.ceil(per_sweep)}, or sweep more often."
    throughput = [
        ("slots", busy, slots * instances, "slots", more_slots),
        *([("one_instance", busy, slots, "slots", own_worker)] if shared and instances > 1 else []),
        ("outstanding_cap", per_sweep, cap, "claims a sweep", higher_cap),
    ]
    # These do not tighten as the fleet grows, so they matter only when broken.
    fixed = [
        ("budget", slowest, settings.budget_seconds, "s a sync", "Raise sync_budget_seconds."),
        ("sweep_interval", interval, shortest, "s between sweeps", "Lower sweep.interval_minutes."),
    ]
    limits: list[Answer] = [
        {"limit": name, "needs": round(needs, 3), "has": has, "unit": unit, "load": needs / has}
        | {"change": change if needs > has else None}
        for name, needs, has, unit, change in throughput + [f for f in fixed if f[1] > f[2]]
    ]
    binding = max(limits, key=lambda limit: limit["load"])
    return {
        "fits": binding["load"] <= 1,
        "binds": binding["limit"],
        "instances": instances,
        "syncs_a_day": round(sum(daily), 1),
        "cadences": [
            {"every_seconds": t.cadence, "sites": round(t.sites), "mean_seconds": t.seconds}
            for t in tiers
        ],
        "limits": limits,
    }


def render(answer: Answer) -> None:
    names = {
        "slots": f"slots on {answer['instances']} instances",
        "one_instance": "one instance's slots",
    }

    def name(limit: str) -> str:
        return names.get(limit, limit.replace("_", " "))

    verdict = "fits" if answer["fits"] else "does not fit"
    say(f"The fleet {verdict}. The limit that binds: {name(answer['binds'])}.", "bold")
    say("")
    table(
        ["Cadence", ">Sites", ">Mean sync"],
        (
            (span(c["every_seconds"]), c["sites"], f"{c['mean_seconds']:.1f} s")
            for c in answer["cadences"]
        ),
    )
    table(
        ["Limit", ">Needs", ">Has", "", ">Load"],
        (
            (name(x["limit"]), f"{x['needs']:,.1f}", round(x["has"]), x["unit"], f"{x['load']:.0%}")
            for x in answer["limits"]
        ),
    )
    if any(limit["limit"] == "one_instance" for limit in answer["limits"]):
        say("A shared service may route every sync to one instance, so only its slots are sure.")
    for limit in answer["limits"]:
        if limit["change"]:
            say(f"{name(limit['limit']).capitalize()}: {limit['change']}")
