"""Four simulated days of 300 daily sites, with a 5% chance that any run fails."""

import random
from collections.abc import Iterable
from itertools import count, pairwise

from sqlalchemy.ext.asyncio import AsyncSession

from bench.stage import SEED, Rows, Stage
from site_sync.settings import DAY, MINUTE
from site_sync_local.wiring import Wiring
from tools.simulation.fleet import Fleet, healthy, long_tailed
from tools.simulation.instances import Instance, Site

SITES, DAYS, BLIPS = 300, 4, 0.05
LATE_AFTER = DAY + 5 * MINUTE


def measure(stage: Stage) -> Rows:
    (rows,) = stage.simulate([(_story, SEED, Wiring())])
    return rows


def _fails(site: int, day: int, attempt: int) -> bool:
    return random.Random(f"{SEED} {site} {day} {attempt}").random() < BLIPS


async def _story(fleet: Fleet) -> Rows:
    async def flaky(instance: Instance, session: AsyncSession, site: Site) -> None:
        await healthy(instance, session, site)
        day = round((fleet.now - due_at[site.id]) / DAY)
        earlier = [run for run in fleet.runs_of(site.id)[:-1] if run.began > fleet.now - DAY / 2]
        if _fails(site.id, day, len(earlier)):
            raise ConnectionResetError

    durations, due_in = long_tailed(fleet.dice, SITES), fleet.spread(SITES)
    ids = await fleet.add(durations, due_in=due_in)
    due_at, takes = dict(zip(ids, due_in, strict=True)), dict(zip(ids, durations, strict=True))
    fleet.function, fleet.skips_idle_minutes = flaky, True
    await fleet.wait(DAYS * 24 * 60)

    def row(how: str, successes: dict[int, list[float]], runs: int) -> list[str]:
        """Each success is the time at which its run began, which is the age of its data."""
        late = sum(_late([due_at[site] - DAY, *successes[site], DAYS * DAY]) for site in ids)
        return [how, f"{late / (SITES * DAYS * DAY):.4%}", f"{runs / (SITES * DAYS):.2f}x"]

    ours = {site: [run.began for run in fleet.runs_of(site) if run.succeeded] for site in ids}
    blips = {
        site: [next(n for n in count() if not _fails(site, day, n)) for day in range(DAYS)]
        for site in ids
    }
    never = {s: [due_at[s] + day * DAY for day, n in enumerate(blips[s]) if not n] for s in ids}
    ideal = {
        s: [due_at[s] + day * DAY + n * takes[s] for day, n in enumerate(blips[s])] for s in ids
    }
    return [
        ["How", "Over five minutes late", "Runs"],
        row("site-sync", ours, len(fleet.runs)),
        row("never retrying", never, SITES * DAYS),
        row(
            "the ideal, which retries at once", ideal, SITES * DAYS + sum(map(sum, blips.values()))
        ),
    ]


def _late(times: Iterable[float]) -> float:
    return sum(max(0, later - earlier - LATE_AFTER) for earlier, later in pairwise(times))
