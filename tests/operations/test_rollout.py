"""A rehearsal of the switch: one fleet, synced inline and then through tasks."""

import asyncio
from collections import Counter, deque

from sqlalchemy.ext.asyncio import async_sessionmaker

from site_sync_local.wiring import Wiring
from tests.support import inline_fanout
from tests.support.rig import Site, fail, write

SPEED = 80
KINDS = {"small": 46, "broken": 5, "deleted": 3, "large": 3}
FLEET = [f"{kind}-{n}" for kind, count in KINDS.items() for n in range(count)]


async def connector(session, site):
    await asyncio.sleep((388 if site.id.startswith("large") else 1) / SPEED)
    await (fail if site.id.startswith("broken") else write)(session, site)


async def test_tasks_agree_with_the_inline_sweep_and_sync_the_sites_that_it_could_not(rig):
    await rig.add(*FLEET)
    await rig.start(connector, instances=3, wiring=Wiring(worker_concurrency=3).scaled(SPEED))
    await rig.sweep()
    await rig.sql("DELETE FROM sites WHERE id LIKE 'deleted%'")

    async def inline_sync(site_id):
        async with async_sessionmaker(rig.engine).begin() as session:
            if site := await session.get(Site, site_id):
                await connector(session, site)
        return "synced" if site else "vanished"

    due = deque(FLEET)
    inline = await inline_fanout.tick(due, inline_sync, SPEED)
    assert len(due) == len(FLEET) - 45  # these would wait an hour
    inline |= await inline_fanout.tick(due, inline_sync, SPEED)

    await rig.drain()
    tasks = {d.site_id: d.outcome for d in rig.queue.deliveries if d.outcome}

    large = {site for site in FLEET if site.startswith("large")}
    assert {(inline[site], tasks[site]) for site in large} == {("over_budget", "synced")}
    assert all(inline[site] == tasks[site] for site in set(FLEET) - large)
    assert Counter(tasks.values()) == {"synced": 49, "failed": 5, "vanished": 3}
