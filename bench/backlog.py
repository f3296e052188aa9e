"""A backlog on three real instances, against nine perfect slots. The median of three seeds."""

import asyncio
import heapq
import random
from collections.abc import Sequence
from statistics import median
from time import perf_counter

from bench.sockets import Sockets
from bench.stage import SEEDS, Rows, Stage
from site_sync_local.wiring import Wiring
from tools.simulation.fleet import long_tailed

SLOTS = 9
WORKER, SHARED = Wiring(worker_concurrency=3), Wiring()


def _long_tailed(seed: int) -> list[float]:
    return long_tailed(random.Random(seed), 500)


def _short(seed: int) -> list[float]:
    dice = random.Random(seed)
    return [dice.uniform(0.15, 0.25) for _ in range(180 * SLOTS * 5)]


async def measure(stage: Stage) -> Rows:
    mixed = [await _long_tailed_runs(stage, wiring) for wiring in (WORKER, SHARED)]
    worker = median(await _short_runs(stage, WORKER, SEEDS))
    # A third run would take the benchmarks past half an hour. The median cannot be over this.
    shared = max(await _short_runs(stage, SHARED, SEEDS[:2]))
    return [
        ["Backlog", "A worker", "A shared service"],
        ["500 long-tailed syncs, at 25 times real speed", *(f"{median(r):.3f}" for r in mixed)],
        ["Three real minutes of 0.2 s syncs", f"{worker:.3f}", f"at most {shared:.3f}"],
    ]


async def _long_tailed_runs(stage: Stage, wiring: Wiring) -> list[float]:
    """Side by side, as they leave the cores mostly idle."""
    all_are_up, faster = asyncio.Barrier(len(SEEDS)), wiring.scaled(25)
    runs = (_ratio(Stage(stage.postgres), _long_tailed(n), faster, n, all_are_up) for n in SEEDS)
    return await asyncio.gather(*runs)


async def _short_runs(stage: Stage, wiring: Wiring, seeds: Sequence[int]) -> list[float]:
    """One at a time, or they would measure each other."""
    return [await _ratio(stage, _short(seed), wiring, seed, asyncio.Barrier(1)) for seed in seeds]


async def _ratio(
    stage: Stage, durations: list[float], wiring: Wiring, seed: int, all_are_up: asyncio.Barrier
) -> float:
    """The sites are due in the order given, and their durations are known from their last syncs."""
    scaled = [seconds / wiring.speed for seconds in durations]
    slots = [0.0] * SLOTS
    for seconds in scaled:
        heapq.heappushpop(slots, slots[0] + seconds)

    takes, long_ago = f"(ARRAY{scaled})[n]", "now() - interval '9 days' + n * interval '1 s'"
    await stage.fill(
        len(scaled),
        seconds=takes,
        last_sync_seconds=takes,
        last_sync_outcome="'synced'",
        last_sync_attempted_at=long_ago,
        last_synced_at=long_ago,
    )
    has_a_worker = bool(wiring.worker_concurrency)
    async with stage.cloud("service", wiring, instances=4 if has_a_worker else 3) as cloud:
        if has_a_worker:
            cloud.front.sweeps_go_to = cloud.front.instances.pop()
        cloud.faults.dice.seed(seed)
        cloud.front.transport = Sockets()
        await all_are_up.wait()
        started, job = perf_counter(), asyncio.create_task(cloud.run_job())
        seen = synced = 0
        while synced < len(scaled):
            await asyncio.sleep(0.05)
            synced += sum(d.outcome == "synced" for d in cloud.queue.deliveries[seen:])
            seen = len(cloud.queue.deliveries)
        job.cancel()
        return (perf_counter() - started) / max(slots)
