"""All nine dispatches can land on one instance, which has three slots."""

import asyncio
import json
import time

import pytest
from sqlalchemy import event

from site_sync import seconds_left
from site_sync.google.queue import Queue
from tests.support.rig import Gate, synced, until

SHORT_WAIT = {"slots": 1, "budget_seconds": 529.6}  # leaves 0.4 s to wait for a slot


async def occupy(rig, *waiting, **settings):
    gate = Gate()
    await rig.claimed("running", *waiting, function=gate, **settings)
    running = rig.deliver("running")
    await gate.reached()
    return gate, running


async def test_no_more_syncs_run_than_there_are_slots_and_waiters_hold_no_connection(rig):
    gate = Gate()
    await rig.claimed(*"abcdefghi", function=gate)
    answers = [rig.deliver(site) for site in "abcdefghi"]
    await gate.reached(3)
    await asyncio.sleep(0.3)
    assert len(gate.entered) == rig.app_engine.pool.checkedout() == 3

    gate.opened.set()
    assert await asyncio.gather(*answers) == ["synced"] * 9


async def test_a_sync_that_waited_still_gets_its_whole_budget(rig):
    async def note_budget(session, site):
        budgets.append((time.monotonic(), seconds_left()))

    budgets, gate = [], Gate()
    await rig.claimed("first", "waits", function=gate, slots=1)
    first = rig.deliver("first")
    await gate.reached()
    rig.function, waits = note_budget, rig.deliver("waits")
    await asyncio.sleep(0.3)
    slot_freed = time.monotonic()
    gate.opened.set()

    assert (await first, await waits) == ("synced", "synced")
    ((asked, left),) = budgets
    assert asked + left >= slot_freed + 500  # its budget began no earlier than its slot


async def test_a_delivery_that_finds_no_slot_is_traded_for_a_later_task(rig):
    gate, running = await occupy(rig, "a", **SHORT_WAIT)
    old = rig.task("a")

    assert await rig.deliver("a") == "deferred"

    new = rig.task("a")
    assert new.name != old.name
    assert new.schedule_time > (await rig.owed("a")).claimed_at
    assert not old.schedule_time

    gate.opened.set()
    await running
    assert await rig.drain() == {"duplicate": 2, "synced": 1}


async def test_a_running_claim_is_never_deferred(rig):
    gate, running = await occupy(rig, **SHORT_WAIT)
    assert await rig.deliver("running") == 409
    gate.opened.set()
    assert await running == "synced"


async def test_a_closed_claim_is_never_deferred(rig):
    gate, running = await occupy(rig, "closed", **SHORT_WAIT)
    await rig.sql("UPDATE sites_sync_owed SET claim_id = NULL WHERE site_id = 'closed'")
    assert (await rig.deliver("closed"), len(rig.queued())) == ("duplicate", 2)
    gate.opened.set()
    await running


async def test_three_syncs_six_deferrals_and_a_sweep_use_five_connections(rig):
    gate, in_use = Gate(), []
    await rig.claimed(*"abcdefghi", function=gate, budget_seconds=529.6)
    pool = rig.app_engine.pool
    event.listen(pool, "checkout", lambda *_: in_use.append(pool.checkedout()))
    running = [rig.deliver(site) for site in "abc"]
    await gate.reached(3)

    async with rig.holding("LOCK TABLE sites_sync_owed"):  # so that all of them overlap
        deferring, sweep = (
            [rig.deliver(site) for site in "defghi"],
            asyncio.create_task(rig.sweep()),
        )
        await until(lambda: pool.checkedout() >= 5)
        await asyncio.sleep(0.3)
    assert await asyncio.gather(*deferring) == ["deferred"] * 6

    gate.opened.set()
    await asyncio.gather(sweep, *running)
    assert max(in_use) == 5


async def test_a_deferral_that_cannot_enqueue_leaves_the_claim_to_its_retry(rig):
    gate, running = await occupy(rig, "a", **SHORT_WAIT)
    rig.faults.create_errors = 1
    assert await rig.deliver("a") == 500

    gate.opened.set()
    await running
    assert await rig.deliver("a") == "synced"


async def test_time_spent_before_admission_counts_against_the_wait(rig):
    await rig.add("a")
    await rig.start(**SHORT_WAIT)
    await rig.sync.sync_now("a")
    rig.faults.keys_seconds = 0.5

    assert await rig.deliver("a") == "deferred"
    await until(lambda: len(rig.queued()) == 2)


async def test_each_deferral_of_a_claim_is_more_patient_than_the_last(rig, monkeypatch):
    async def note_delay(queue, claim, delay=0):
        delays.append(delay)
        await send(queue, claim, delay)

    gate, running = await occupy(rig, "a", **SHORT_WAIT)
    delays, send = [], Queue.send
    monkeypatch.setattr(Queue, "send", note_delay)
    for _ in range(6):
        assert await rig.deliver("a") == "deferred"

    for delay, patience in zip(delays, [0.04, 0.08, 0.16, 0.32, 0.4, 0.4], strict=True):
        assert 0.99 * patience <= delay <= 2.01 * patience
    gate.opened.set()
    await running


@pytest.mark.parametrize(("seconds", "patience"), [(2, 0.05), (0.001, 0.005), (388, 3)])
async def test_a_due_site_waits_a_fortieth_of_a_sync_for_a_slot_and_sync_now_as_long_as_it_can(
    rig, seconds, patience
):
    await rig.add("due", "asked for", last_sync_seconds=seconds, **synced(days=2))
    await rig.start(sweep_interval_seconds=3600)
    await rig.sync.sync_now("asked for")
    await rig.sweep()
    bodies = [json.loads(rig.task(site).http_request.body) for site in ("due", "asked for")]
    assert [body.get("patience") for body in bodies] == [patience, None]
