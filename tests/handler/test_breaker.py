"""The breaker, and the app's two calls."""

import os
from unittest.mock import patch

import pytest
from sqlalchemy.ext.asyncio import async_sessionmaker

from site_sync import QueueError, SiteBusy, SiteSync, UnknownSite, store
from tests.support.rig import CADENCE, Site, fail, write


async def test_the_seventh_failure_opens_the_breaker_until_the_site_is_reconnected(rig):
    stalled = []

    async def on_stalled(site):
        stalled.append((site.id, site.consecutive_sync_failures))

    await rig.add("a")
    await rig.start(fail, on_stalled=on_stalled)
    for _ in range(7):
        assert stalled == []
        await rig.sweep()
        assert await rig.deliver_twice("a") == {"failed": 1, "duplicate": 1}
        await rig.advance(days=1)
    assert (await rig.sweep())["claimed"] == 0

    await rig.sync.sync_now("a")
    assert await rig.drain() == {"failed": 1}
    assert stalled == [("a", 7)]
    assert len(rig.events("site_sync_stalled")) == 1

    await rig.sync.reconnect("a")
    await rig.advance(days=1)
    assert (await rig.sweep())["claimed"] == 1


async def test_an_error_in_on_stalled_changes_no_outcome(rig):
    async def on_stalled(site):
        raise ConnectionError("smtp://mailer:hunter2@mail")

    await rig.add("a", consecutive_sync_failures=6)
    await rig.start(fail, on_stalled=on_stalled)
    await rig.sweep()

    assert await rig.drain() == {"failed": 1}
    assert (await rig.site("a")).consecutive_sync_failures == 7
    assert "on_stalled raised ConnectionError" in rig.events("site_sync_error")[0]["message"]


async def test_sync_now_ignores_cadence_breaker_and_cap_but_not_an_open_claim(rig):
    await rig.claimed("fills the cap", max_outstanding=1)
    await rig.add("a", tier="trial", consecutive_sync_failures=7)

    assert await rig.sync.sync_now("a") is True
    assert await rig.sync.sync_now("a") is False

    assert await rig.drain() == {"synced": 2}
    assert (await rig.site("a")).consecutive_sync_failures == 0


async def test_sync_now_keeps_its_claim_when_the_queue_fails(rig):
    await rig.add("a", tier="trial")
    await rig.start()
    rig.faults.create_errors = 1
    with pytest.raises(QueueError, match="unavailable"):
        await rig.sync.sync_now("a")

    rig.faults.create_errors = 0
    await rig.sync.sync_now("a")
    assert await rig.drain() == {"synced": 1}


async def test_a_script_that_serves_no_routes_can_make_both_calls(rig):
    await rig.add("a", consecutive_sync_failures=7)
    await rig.start()
    script = SiteSync(Site, async_sessionmaker(rig.engine), write, cadence=CADENCE)
    with patch.dict(os.environ, rig.cloud.env):
        await script.reconnect("a")
        await script.sync_now("a")

    assert (await rig.site("a")).consecutive_sync_failures == 0
    assert await rig.drain() == {"synced": 1}


@pytest.mark.parametrize("call", ["sync_now", "reconnect"])
async def test_both_calls_refuse_an_unknown_site_and_give_up_on_a_held_one(rig, call, monkeypatch):
    monkeypatch.setattr(store, "CALLER_LOCK_WAIT_SECONDS", 0.1)
    await rig.add("a")
    await rig.start()
    with pytest.raises(UnknownSite):
        await getattr(rig.sync, call)("b")
    async with rig.holding("UPDATE sites SET note = 'held'"):
        with pytest.raises(SiteBusy):
            await getattr(rig.sync, call)("a")
