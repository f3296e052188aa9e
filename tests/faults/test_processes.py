"""Faults that only a real process can have."""

import asyncio
import os
import signal
from contextlib import asynccontextmanager

from site_sync_local.hosts import AppProcess
from tests.faults.campaign import campaign
from tests.support.rig import until


async def test_a_short_campaign_breaks_no_promise():
    report = await campaign(sites=240, rounds=1, seed=1)
    assert report["broken"] == {}
    assert report["outcomes"].total() == 240
    assert {409, 503, 504, "duplicate"} <= report["answers"].keys()
    assert report["events"]["site_sync_repaired"] > 0


@asynccontextmanager
async def running_in_a_process(rig, site_id):
    """Yield a process that is in the middle of this site's sync, and that sync's answer."""
    events, env = [], {**os.environ, **rig.cloud.env, "DATABASE_URL": rig.url}
    async with AppProcess("tests.faults.app:app", env, events.append) as service:
        rig.cloud.front.instances[:] = [service.url]
        answer = rig.deliver(site_id)
        await until(lambda: events)
        rig.cloud.front.instances[:] = [rig.base_url]
        yield service, answer


async def test_after_sigterm_the_retry_need_not_wait_for_the_lease(rig):
    await rig.claimed(site := "holding:400:a")
    async with running_in_a_process(rig, site) as (service, answer):
        service.process.terminate()
        await service.stopped()

    assert await answer == 500
    assert await rig.deliver(site) == "synced"
    assert ((await rig.site(site)).note, await rig.writes()) == (None, ["synced"])


async def test_a_frozen_process_loses_its_locks_and_stores_nothing_when_it_thaws(rig):
    short = {"budget_seconds": 1.5, "cleanup_seconds": 0.5, "request_timeout_seconds": 2.5}
    await rig.claimed(site := "holding:1:a", **short)
    async with running_in_a_process(rig, site) as (service, answer):
        service.process.send_signal(signal.SIGSTOP)
        assert await answer == 504
        await asyncio.sleep(0.5)
        assert await rig.deliver(site) == "synced"

        service.process.send_signal(signal.SIGCONT)
        service.process.terminate()
        await service.stopped()

    assert await rig.writes() == ["synced"]
    assert (await rig.site(site)).last_sync_outcome == "synced"
