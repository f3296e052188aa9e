"""Notice and pick: which sites a sweep gives a task, and how many."""

import asyncio
import json
import re
from contextlib import aclosing
from datetime import timedelta

import pytest
from sqlalchemy import event

from site_sync import defaults
from site_sync.google.queue import Queue
from site_sync.records import Claim
from site_sync.settings import Settings
from tests.support.rig import Gate, Site, ago, fail, hold_row, names, synced, until


async def test_a_sweep_claims_the_due_sites_and_no_others(rig):
    await rig.add("new")
    await rig.add("nearly", last_sync_attempted_at=ago(days=1, seconds=-25))
    await rig.add("too early", last_sync_attempted_at=ago(days=1, seconds=-90))
    await rig.add("monthly", tier="free", last_sync_attempted_at=ago(days=30))
    await rig.add("mid-month", tier="free", last_sync_attempted_at=ago(days=15))
    await rig.add("no cadence", tier="trial")
    await rig.add("stalled", consecutive_sync_failures=7)
    await rig.add("struggling", consecutive_sync_failures=6)
    await rig.start()

    assert (await rig.sweep())["claimed"] == 4
    assert sorted(rig.queued()) == ["monthly", "nearly", "new", "struggling"]
    assert (await rig.sweep())["enqueued"] == 0


async def test_a_task_carries_the_claim_the_token_and_the_deadline(rig):
    await rig.claimed("a")
    task, wiring = rig.task("a"), rig.cloud.wiring
    request = task.http_request

    assert request.url == f"{wiring.setting('task_url')}/internal/sites/a/sync"
    claim_id = (await rig.owed("a")).claim_id
    assert json.loads(request.body) == {"claim_id": claim_id, "patience": 2.25}
    assert request.headers["Content-Type"] == "application/json"
    assert request.oidc_token.audience == wiring.setting("task_url")
    assert task.dispatch_deadline == timedelta(seconds=570)


async def test_a_tasks_name_stays_the_same_across_releases():
    """A sweep finds a queued task by this name, so a new scheme would take each for lost."""
    local = defaults.ENV | {"SITE_SYNC_LOCAL_TASKS_ADDRESS": "127.0.0.1:1"}
    async with aclosing(Queue.connect(Settings.from_env(local))) as queue:
        name = queue.task(Claim(site_id="a", id="1")).name
    assert name.endswith("/773232abe9343f0e102f8248423fc6ceec7d0ac3f4f0144ab3bd88a0611be529")


async def test_the_latest_go_first_by_the_share_of_their_own_cadence(rig):
    await rig.add("monthly, two hours late", tier="free", last_sync_attempted_at=ago(hours=722))
    await rig.add("monthly, starving", tier="free", last_sync_attempted_at=ago(days=90))
    await rig.add("daily, an hour late", last_sync_attempted_at=ago(hours=25))
    await rig.add("daily, a day late", last_sync_attempted_at=ago(days=2))
    await rig.start(max_outstanding=1)

    for _ in range(4):
        await rig.sweep()
        await rig.deliver_twice(*rig.queued())
    assert [delivery.site_id for delivery in rig.queue.deliveries[::2]] == [
        "monthly, starving",
        "daily, a day late",
        "daily, an hour late",
        "monthly, two hours late",
    ]


async def test_a_site_that_matches_two_cadences_keeps_the_shorter(rig):
    await rig.add("pro", last_sync_attempted_at=ago(days=2))
    await rig.add("other", tier="other", last_sync_attempted_at=ago(days=2))
    await rig.start(cadence={timedelta(days=30): True, timedelta(days=1): Site.tier == "pro"})
    await rig.sweep()
    assert rig.queued() == ["pro"]


@pytest.mark.parametrize("interval", [60, 3600])
async def test_a_daily_site_does_not_drift_when_ticks_come_early(rig, interval):
    await rig.claimed("a", sweep_interval_seconds=interval)
    for _ in range(3):
        await rig.advance(seconds=interval / 2)  # in the queue
        assert await rig.drain() == {"synced": 1}
        await rig.advance(days=1, seconds=-1.5 * interval)
        assert (await rig.sweep())["claimed"] == 0
        await rig.advance(seconds=interval - 10)
        assert (await rig.sweep())["claimed"] == 1


@pytest.mark.parametrize(
    ("last_sync", "settings", "room"),
    [
        ({"last_sync_seconds": 2}, {}, 405),
        ({"last_sync_seconds": 388}, {}, 27),
        ({}, {}, 27),
        ({"last_sync_seconds": 0.01, "last_sync_outcome": "failed"}, {}, 27),
        ({"last_sync_seconds": 2}, {"max_outstanding": 100}, 100),
        ({"last_sync_seconds": 388}, {"sweep_interval_seconds": 3600}, 126),
    ],
)
async def test_the_queue_gets_an_interval_and_a_half_of_work(rig, last_sync, settings, room):
    await rig.add(*names(500), **synced(days=2) | last_sync)
    await rig.start(**settings)
    assert [(await rig.sweep())["claimed"] for _ in range(2)] == [room, 0]


async def test_a_site_is_judged_by_its_own_last_success_and_else_by_the_fleets(rig):
    await rig.add(*names(1000, "not due"), **synced(hours=1), last_sync_seconds=8.1)
    await rig.add(*names(5, "slow"), **synced(days=3), last_sync_seconds=400)
    await rig.add(*names(200, "new"))
    await rig.start()
    assert (await rig.sweep())["claimed"] == 5 + 4 * 11  # the other slots get 90 s at 8.5 s each


async def test_a_sweep_with_nothing_to_do_calls_no_api_and_writes_one_row(rig):
    await rig.add("a", **synced(hours=1))
    await rig.add("stalled", consecutive_sync_failures=7)
    await rig.start()
    await rig.sync.sync_soon("stalled")
    await rig.sweep()
    written = []

    @event.listens_for(rig.app_engine.sync_engine, "after_cursor_execute")
    def count(db, cursor, sql, *_):
        written.append(cursor.rowcount * sql.startswith(("INSERT", "UPDATE", "DELETE")))

    await rig.sweep()
    assert (sum(written), rig.cloud.api.call_times) == (1, [])


@pytest.mark.parametrize("isolation", ["READ COMMITTED", "REPEATABLE READ"])
async def test_concurrent_sweeps_share_one_room_and_claim_no_site_twice(rig, isolation):
    await rig.add(*names(200))
    await rig.sql(
        "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_sleep(0.5); RETURN NULL; END'"
    )
    await rig.sql("CREATE TRIGGER slow AFTER INSERT ON sites_sync_owed EXECUTE FUNCTION dawdle()")
    await rig.start(instances=3, engine_options={"isolation_level": isolation})

    first = asyncio.create_task(rig.sweep())
    await until(lambda: rig.sql("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"))
    await rig.add(*names(50, "later"), **synced(days=9))  # so the others would pick other sites
    sweeps = await asyncio.gather(first, *(rig.sweep() for _ in range(5)))

    assert sum(sweep["claimed"] for sweep in sweeps) == 27
    assert len(rig.queued()) == len(set(rig.queued())) == 27
    assert len(await rig.sql("SELECT 1 FROM sites_sync_last_sweep")) == 1


async def test_rows_that_the_app_has_locked_have_no_effect_on_a_sweep(rig):
    await rig.claimed("lost")
    rig.lose("lost")
    await rig.add("due")
    await rig.advance(minutes=3)

    async with rig.holding("UPDATE sites SET note = 'held'"):
        counts = await asyncio.wait_for(rig.sweep(), 20)
    assert (counts["claimed"], counts["repaired"]) == (2, 1)
    assert await rig.drain() == {"synced": 2}


async def test_losing_our_rows_costs_a_spare_run_and_never_a_scheduled_one(rig):
    await rig.add("claimed, and never run", **synced(days=1) | {"last_sync_attempted_at": ago()})
    await rig.add("fresh", **synced(hours=1))
    await rig.add("failed")
    await rig.start(fail)
    await rig.cycle()
    await rig.sql("DELETE FROM sites_sync_owed")
    await rig.sweep()
    assert sorted(rig.queued()) == ["claimed, and never run", "failed"]


async def test_a_sweep_refuses_a_database_that_another_project_swept_last(rig):
    await rig.add("a real customer")
    await rig.start(queue="projects/acme-staging/locations/us-central1/queues/site-sync")
    swept_by = "INSERT INTO sites_sync_last_sweep (swept_at, queue) VALUES (now(), :queue)"
    await rig.sql(swept_by, queue="projects/acme-prod/locations/us-central1/queues/site-sync")

    assert ((await rig.cloud.tick()).status_code, rig.queued()) == (500, [])
    (error,) = rig.events("site_sync_error")
    assert "projects/acme-prod/" in error["message"]

    await rig.sql(error["message"].partition("run: ")[2])
    await rig.sql(swept_by, queue="projects/acme-staging/locations/us-east1/queues/renamed")
    assert (await rig.sweep())["claimed"] == 1


@pytest.mark.parametrize(("interval", "cutoff"), [(60, 120), (3600, 7200)])
async def test_a_lost_task_is_repaired_after_two_intervals_and_not_before(rig, interval, cutoff):
    await rig.claimed("a", sweep_interval_seconds=interval)
    rig.lose("a")
    await rig.advance(seconds=cutoff - 30)
    assert (await rig.sweep())["repaired"] == 0
    await rig.advance(seconds=30)

    assert (await rig.sweep())["repaired"] == 1
    assert await rig.drain() == {"synced": 1}


async def test_a_site_whose_task_was_lost_waits_behind_the_others(rig):
    await rig.add("lost", **synced(days=9))
    await rig.add("next", **synced(days=2))
    await rig.start(max_outstanding=1)
    await rig.sweep()
    rig.lose("lost")
    await rig.advance(minutes=2)
    await rig.sweep()
    assert rig.queued() == ["next"]


async def test_a_backlog_older_than_the_cutoff_is_not_enqueued_twice(rig):
    await rig.claimed("a", "b")
    await rig.advance(hours=5)
    assert (await rig.sweep())["repaired"] == 0
    assert await rig.drain() == {"synced": 2}


async def test_a_queue_that_will_not_say_is_not_taken_to_have_lost_the_task(rig):
    await rig.claimed("a")
    rig.lose("a")
    rig.faults.denied.add("cloudtasks.tasks.get")
    await rig.advance(hours=5)

    counts = await rig.sweep()
    assert (counts["repaired"], counts["unchecked"]) == (0, 1)
    assert "roles/cloudtasks.viewer" in rig.events("site_sync_error")[0]["message"]


@pytest.mark.parametrize("before", [None, hold_row])
async def test_a_running_sync_is_not_repaired(rig, before):
    gate = Gate(before)
    await rig.claimed("a", function=gate)
    await rig.advance(hours=3)
    answer = rig.deliver("a")
    await gate.reached()
    rig.lose("a")

    assert (await rig.sweep())["repaired"] == 0
    gate.opened.set()
    assert await answer == "synced"


async def test_a_sync_that_starts_while_the_queue_is_asked_is_not_repaired(rig):
    gate = Gate()
    await rig.claimed("a", function=gate)
    await rig.advance(hours=3)
    rig.faults.call_seconds = 1
    sweep = asyncio.create_task(rig.sweep())
    await until(lambda: len(rig.cloud.api.call_times) == 2)
    answer = rig.deliver("a")
    rig.lose("a")

    assert (await sweep)["repaired"] == 0
    gate.opened.set()
    assert await answer == "synced"


async def test_an_exhausted_task_is_a_dead_letter_and_its_claim_survives(rig):
    await rig.claimed("a")
    rig.faults.denied.add("run.routes.invoke")
    assert await rig.drain() == {"403": 8}
    assert [letter.site_id for letter in rig.queue.dead_letters] == ["a"]

    rig.faults.denied.clear()
    await rig.advance(hours=2)
    await rig.sweep()
    assert await rig.drain() == {"synced": 1}


async def test_a_full_service_that_answers_429_loses_and_blames_no_site(rig):
    await rig.add(*names(30))
    await rig.start()
    rig.faults.no_room = 0.8
    assert (await rig.cycle())["429"] > 60
    assert rig.queue.dead_letters

    rig.faults.no_room = 0
    await rig.cycle()
    assert len(await rig.writes()) == 30
    assert await rig.sql("SELECT sum(consecutive_sync_failures) FROM sites") == [0]


async def test_a_claim_that_never_reaches_its_function_is_repaired_for_ever(rig):
    await rig.claimed("a")
    for _ in range(12):
        rig.lose("a")
        await rig.advance(minutes=2)
        assert (await rig.sweep())["repaired"] == 1
    assert [event["repairs"] for event in rig.events("site_sync_repaired")] == [*range(1, 13)]
    assert await rig.drain() == {"synced": 1}


def recorded_plans(rig):
    """Returns a function that gives the plans of the app's statements since it was last called."""
    statements = []
    event.listen(
        rig.app_engine.sync_engine,
        "before_cursor_execute",
        lambda db, cursor, sql, values, *_: statements.append((sql, values)),
    )

    async def explain():
        plans = []
        async with rig.engine.connect() as db:
            for sql, values in statements:
                if sql.startswith("SET"):
                    await db.exec_driver_sql(sql)
                elif not sql.startswith("INSERT"):
                    plan = await db.exec_driver_sql(f"EXPLAIN ANALYZE {sql}", values)
                    plans.append("\n".join(plan.scalars()))
        statements.clear()
        return plans

    return explain


async def test_no_plan_grows_with_the_fleet_times_our_rows_and_only_a_sweep_scans_it(rig):
    await rig.sql(
        "INSERT INTO sites (id, tier, edits) SELECT n, 'pro', 0 FROM generate_series(1, 50000) n"
    )
    await rig.sql("ANALYZE")  # while our own tables are empty
    await rig.start(max_outstanding=30)
    plans = recorded_plans(rig)

    async def scans():
        return [p for p in await plans() if re.search(r"Scan.* on sites .*actual.* rows=\d{4}", p)]

    await rig.sweep()
    by_the_sweep = await scans()
    assert any("top-N heapsort" in plan for plan in by_the_sweep)  # so memory stays flat
    assert not any("Nested Loop" in plan for plan in by_the_sweep)

    await rig.deliver(rig.queued()[0])
    await rig.sync.sync_now("777")
    await rig.sync.sync_soon("778")
    await rig.sync.reconnect("779")
    await rig.sync.statuses(map(str, range(300)))
    assert await scans() == []


async def test_a_sweep_does_not_compare_every_claim_with_every_request(rig):
    """Not even while the statistics say that our tables are empty, as they do after a backlog."""
    await rig.add(*names(2000))
    claims = "sites_sync_owed (site_id, claim_id) SELECT id, id FROM sites LIMIT 200"
    requests = "sites_sync_requests (site_id, id, closes_breaker) SELECT id, id, false FROM sites"
    for rows in (claims, requests):
        await rig.sql(f"INSERT INTO {rows}")
        await rig.sql(f"DELETE FROM {rows.split()[0]}")
    await rig.sql("ANALYZE")
    for rows in (claims, requests):
        await rig.sql(f"INSERT INTO {rows}")
    await rig.start()
    plans = recorded_plans(rig)

    await rig.sweep()
    compared = re.findall(r"Rows Removed by Join Filter: (\d+)", "".join(await plans()))
    assert sum(map(int, compared)) < 2000
