"""A database that goes away is no failure of the site."""

import asyncio
from contextlib import suppress

import pytest
from sqlalchemy import make_url, text

from tests.support.rig import Gate, hold_row


async def lets_it_through(session, site):
    await session.execute(text("SELECT 1"))


async def wraps_it(session, site):
    try:
        await session.execute(text("SELECT 1"))
    except Exception:
        raise RuntimeError("Could not store the members.") from None


async def meets_it_at_commit(session, site):
    pass


@pytest.fixture(params=[0, 0.5], ids=["closed at once", "closed late"])
async def proxied(request, rig):
    """Puts a proxy before the app's database, which may be slow to pass on a hang-up."""
    url, relays = make_url(rig.url), []

    async def relay(reader, writer, linger=0):
        try:
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    writer.write(data)
            await asyncio.sleep(linger)
        finally:
            writer.close()

    async def connect(from_app, to_app):
        from_database, to_database = await asyncio.open_connection(url.host, url.port)
        relays.append(asyncio.create_task(relay(from_app, to_database)))
        relays.append(asyncio.create_task(relay(from_database, to_app, request.param)))

    proxy = await asyncio.start_server(connect, "127.0.0.1", 0)
    rig.stack.callback(proxy.close)
    rig.url = url.set(port=proxy.sockets[0].getsockname()[1])


@pytest.mark.usefixtures("proxied")
@pytest.mark.parametrize("after", [lets_it_through, wraps_it, meets_it_at_commit])
async def test_a_lost_database_connection_is_a_500_and_no_failure_of_the_site(rig, after):
    gate = Gate(hold_row, after)
    await rig.claimed("a", function=gate)
    answer = rig.deliver("a")
    await gate.reached()

    await rig.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND state = 'idle in transaction'"
    )
    gate.opened.set()

    assert await answer == 500
    assert (await rig.site("a")).consecutive_sync_failures == 0
    assert await rig.deliver("a") == "synced"  # at once: the lease was released
