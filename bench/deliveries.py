"""Syncs that do nothing, nine at once in one process. Each delivery has a token of its own."""

import asyncio
from collections import defaultdict
from statistics import median
from urllib.parse import urlsplit

from bench.job_queues import AT_ONCE, PEERS, Peers, worker
from bench.sockets import post
from bench.stage import ALL_DUE, Rows, Stage, timed
from site_sync_local.cloud import LocalCloud
from site_sync_local.wiring import Wiring

SITES, SYNCS, ROUNDS, TURN = 10_000, 2000, 5, 400
BARE = "bare route, two committed UPDATEs"
ROUTES = {"site-sync": "/internal/sites", BARE: "/bare"}


async def measure(stage: Stage) -> Rows:
    wiring = Wiring().with_settings(slots=AT_ONCE)  # one process stands in for three
    async with stage.cloud("rivals", wiring) as cloud:
        rounds = [await _round(stage, cloud) for _ in range(ROUNDS)]
    rows = [["How", "A second", "Against the bare route"]]
    for name in rounds[0]:
        rate = median(rates[name] for rates in rounds)
        ratio = median(rates[name] / rates[BARE] for rates in rounds)
        rows.append([name, f"{rate:,.0f}", f"{ratio:.2f}"])
    return rows


async def _round(stage: Stage, cloud: LocalCloud) -> dict[str, float]:
    rates = await _of_the_routes(stage, cloud)
    return rates | {peer: await _of_a_peer(stage, peer) for peer in PEERS}


async def _of_a_peer(stage: Stage, peer: str) -> float:
    """From its first outcome to its last, so that the worker's start does not count."""
    await stage.fill(SITES, **ALL_DUE)
    await Peers(stage.url).enqueue(peer, range(1, SYNCS + 1))
    async with worker(stage.url, peer):
        await stage.until(f"SELECT count(done_at) = {SYNCS} FROM sites", every=0.5)
    (span,) = await stage.sql("SELECT max(done_at) - min(done_at) FROM sites")
    return float(SYNCS / span.total_seconds())


async def _of_the_routes(stage: Stage, cloud: LocalCloud) -> dict[str, float]:
    """In short turns, so that a noisy second hurts both alike."""
    await stage.fill(SITES, **ALL_DUE)
    await stage.sql(
        "INSERT INTO sites_sync_owed (site_id, claim_id, claimed_at, enqueued_at)"
        f" SELECT n, n, now(), now() FROM generate_series(1, {SYNCS}) n"
    )
    seconds: dict[str, float] = defaultdict(float)
    for first in range(1, SYNCS, TURN):
        for name, prefix in ROUTES.items():
            seconds[name] += await _time_a_turn(cloud, prefix, range(first, first + TURN))
    return {name: SYNCS / spent for name, spent in seconds.items()}


async def _time_a_turn(cloud: LocalCloud, prefix: str, sites: range) -> float:
    account, audience = map(cloud.wiring.setting, ("task_service_account", "task_url"))
    tokens = iter([(site, cloud.keys.token(account, audience, sub=site)) for site in sites])
    port = urlsplit(cloud.front.instances[0]).port

    async def send() -> None:
        connection = await asyncio.open_connection("127.0.0.1", port)
        for site, token in tokens:
            path, claim = f"{prefix}/{site}/sync", b'{"claim_id": "%d"}' % site
            _, body = await post(connection, path, f"Bearer {token}", claim)
            assert body.endswith(b'"synced"}')
        connection[1].close()

    return await timed(asyncio.gather(*(send() for _ in range(AT_ONCE))))
