"""The alerts read these lines."""

import json
import logging

import pytest

from site_sync import sweep
from site_sync.logs import describe


async def test_each_event_is_one_json_line_whatever_the_hosts_logging(rig, request):
    logging.disable()
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    await rig.claimed('a\n{"event": "forged"}')
    await rig.drain()

    swept, finished = rig.events()
    assert (swept["event"], swept["severity"], swept["claimed"]) == (
        "sites_sweep_finished",
        "INFO",
        1,
    )
    assert (finished["event"], finished["outcome"]) == ("site_sync_finished", "synced")
    assert finished["site_id"] == 'a\n{"event": "forged"}'
    assert isinstance(finished["seconds"], float)
    assert swept["queue"] == finished["queue"] == rig.cloud.wiring.setting("queue")
    assert all(event["message"] for event in (swept, finished))


async def test_only_a_slow_sweep_is_reported_and_the_sync_budget_does_not_bound_it(
    rig, monkeypatch
):
    await rig.add("a")
    await rig.start(budget_seconds=0.01, cleanup_seconds=0.01, request_timeout_seconds=0.03)
    rig.faults.call_seconds = 0.2
    assert (await rig.sweep())["enqueued"] == 1
    assert rig.events("sites_sweep_over_budget") == []

    monkeypatch.setattr(sweep, "SLOW_SWEEP_SECONDS", 0.1)
    await rig.add("b")
    await rig.sweep()
    assert len(rig.events("sites_sweep_over_budget")) == 1


async def test_a_functions_error_is_logged_by_place_and_stored_without_its_secrets(rig):
    async def leaks(session, site):
        raise ValueError("plainsecret \0\ud800\x1b[2J https://shop.example/members?key=hunter2")

    await rig.claimed("a", function=leaks)
    assert await rig.drain() == {"failed": 1}

    assert rig.events("site_sync_finished")[0]["error"].startswith(f"ValueError at {__name__}:")
    assert "plainsecret" not in json.dumps(rig.events())
    stored = (await rig.site("a")).last_sync_error
    assert stored == "ValueError: plainsecret    [2J https://shop.example/members?***"


async def test_an_error_from_a_library_is_placed_at_the_apps_own_line(rig):
    async def breaks_a_constraint(session, site):
        site.tier = None
        await session.commit()

    await rig.claimed("a", function=breaks_a_constraint)
    await rig.drain()

    line = breaks_a_constraint.__code__.co_firstlineno + 2
    assert rig.events("site_sync_finished")[0]["error"] == f"IntegrityError at {__name__}:{line}"


@pytest.mark.parametrize(
    "text",
    [
        "postgresql://app:hunter2@db/main",
        "https://app:p@ss-hunter2@shop.example",
        "for url 'https://shop.example/?page=1&k=hunter2'",
        "Authorization: Bearer hunter2",
        "Authorization: Token hunter2",
        "Illegal header value b'Bearer hunter2\\n'",
        "{'X-Api-Key': 'hunter2'}",
        '{"client_secret": "a hunter2"}',
        "PASSWORD = hunter2",
        "got eyJhbGciOi.hunter2.c2ln back",
        "query failed\n[parameters: ('hunter2',)]",
    ],
)
def test_credentials_are_cut_from_an_errors_text(text):
    described = describe(RuntimeError(text))
    assert described.startswith("RuntimeError: ")
    assert "hunter2" not in described


def test_a_huge_error_is_cut_short():
    assert len(describe(RuntimeError("x" * 10_000_000))) == 500
