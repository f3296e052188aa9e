"""Our faults are never the site's, and the site's are never ours."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from uuid import uuid4

import pytest
from sqlalchemy import String, TypeDecorator, event, literal, make_url, select, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from site_sync import SiteDisconnected, SyncError, SyncState
from site_sync.delivery import fence
from site_sync.sweep import sweeper
from tests.support.proxy import Proxy
from tests.support.rig import Gate, Write, both_drivers, hold_row, until, write

pytestmark = both_drivers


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
    await behind_a_proxy(rig, linger=request.param)


async def behind_a_proxy(rig, linger=0):
    url = make_url(rig.url)
    proxy = await rig.stack.enter_async_context(Proxy(url.port, linger))
    rig.url = url.set(port=proxy.port)
    return proxy


async def halfway(rig, gate, **options):
    await rig.claimed("a", function=gate, **options)
    answer = rig.deliver("a")
    await gate.reached()
    return answer


async def assert_retried_without_blame(rig, answer):
    assert await answer == 500
    site = await rig.site("a")
    assert (site.consecutive_sync_failures, site.last_sync_outcome) == (0, None)
    rig.function = write
    assert (await rig.drain())["synced"] == 1
    assert await rig.writes() == ["synced"]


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


async def drop_every_connection(rig):
    await rig.sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE datname = current_database() AND pid <> pg_backend_pid()"
    )


@pytest.mark.usefixtures("proxied")
@pytest.mark.parametrize(("after", "writes"), [(write, ["synced"]), (meets_it_at_commit, [])])
async def test_a_connection_dropped_while_the_function_fetches_is_replaced(rig, after, writes):
    async def listen(session, site):
        event.listen(session.sync_session, "after_commit", lambda _: heard.append("commit"))
        event.listen(session.sync_session, "after_rollback", lambda _: heard.append("rollback"))

    heard = []
    answer = await halfway(rig, gate := Gate(listen, after))
    await drop_every_connection(rig)
    await asyncio.sleep(0 if writes else fence.QUICK_SECONDS)
    gate.opened.set()
    assert (await answer, gate.entered, await rig.writes()) == ("synced", ["a"], writes)
    assert heard == ["commit"]


@pytest.mark.usefixtures("proxied")
async def test_a_quick_sync_that_loses_its_connection_is_retried(rig, monkeypatch):
    monkeypatch.setattr(fence, "QUICK_SECONDS", 60)
    answer = await halfway(rig, gate := Gate(after=meets_it_at_commit))
    await drop_every_connection(rig)
    gate.opened.set()
    await assert_retried_without_blame(rig, answer)


async def test_writes_that_go_with_the_connection_during_the_outcome_are_no_success(rig):
    async def cuts_it_once(session, site, run):
        if not cuts:
            cuts.append(run)
            await session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))

    cuts = []
    await rig.claimed("a", function=write, on_outcome=cuts_it_once)
    await assert_retried_without_blame(rig, rig.deliver("a"))


@pytest.mark.parametrize("function", [write, meets_it_at_commit])
async def test_a_process_that_freezes_during_the_outcome_would_lose_its_locks(rig, function):
    async def read_the_limit(session, site, run):
        limits.append(await session.scalar(text("SHOW idle_in_transaction_session_timeout")))

    limits = []
    await rig.claimed("a", function=function, on_outcome=read_the_limit)
    assert (await rig.deliver("a"), limits) == ("synced", ["510s"])


async def insert_once(session, site):
    session.add(Write(id=1))
    await session.execute(text("SELECT pg_advisory_xact_lock(1)"))


@pytest.mark.parametrize("after", [meets_it_at_commit, hold_row], ids=["outcome", "function"])
async def test_a_lost_deadlock_is_retried(rig, after):
    options = rig.server_settings(deadlock_timeout="100ms")
    answer = await halfway(rig, gate := Gate(insert_once, after), engine_options=options)
    async with rig.holding("UPDATE sites SET note = 'by the app'") as host:
        await host.execute(text("SET LOCAL deadlock_timeout = '1min'"))
        waits = asyncio.create_task(host.execute(text("SELECT pg_advisory_xact_lock(1)")))
        await until(lambda: rig.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        gate.opened.set()
        await waits
    await assert_retried_without_blame(rig, answer)


async def test_a_serialization_failure_is_retried(rig):
    options = {"isolation_level": "REPEATABLE READ"}
    answer = await halfway(rig, gate := Gate(lets_it_through), engine_options=options)
    await rig.sql("UPDATE sites SET note = 'by the app'")
    gate.opened.set()
    await assert_retried_without_blame(rig, answer)


@pytest.mark.parametrize("after", [meets_it_at_commit, write], ids=["outcome", "function"])
async def test_a_server_that_has_become_read_only_is_retried(rig, after):
    async def fails_over(session, site):
        await session.execute(text("SET transaction_read_only = on"))

    answer = await halfway(rig, gate := Gate(fails_over, after))
    gate.opened.set()
    await assert_retried_without_blame(rig, answer)


async def short_statements(session, site):
    await session.execute(text("SET LOCAL statement_timeout = '200ms'"))


@pytest.mark.parametrize("after", [write, hold_row], ids=["outcome", "function"])
async def test_a_statement_timeout_while_waiting_for_the_row_is_retried(rig, after):
    answer = await halfway(rig, gate := Gate(short_statements, after))
    async with rig.holding("UPDATE sites SET note = 'by the app'"):
        gate.opened.set()
        await asyncio.wait([answer])
    await assert_retried_without_blame(rig, answer)


async def test_any_error_in_our_own_outcome_statement_is_retried(rig):
    await rig.claimed("a")
    await rig.sql("ALTER TABLE sites ADD CONSTRAINT refuses CHECK (last_synced_at IS NULL)")
    answer = rig.deliver("a")
    await answer
    await rig.sql("ALTER TABLE sites DROP CONSTRAINT refuses")
    await assert_retried_without_blame(rig, answer)


async def test_a_query_that_is_simply_too_slow_is_the_sites_failure(rig):
    async def slow(session, site):
        await short_statements(session, site)
        await session.execute(text("SELECT pg_sleep(9)"))

    await rig.claimed("a", function=slow)
    assert await rig.drain() == {"failed": 1}


async def test_a_query_that_exceeds_temp_file_limit_is_the_sites_failure(rig):
    async def spills(session, site):
        await session.execute(text("SET LOCAL temp_file_limit = 0"))
        await session.execute(text("SELECT count(*) FROM generate_series(1, 1000000)"))

    await rig.claimed("a", function=spills)
    assert await rig.drain() == {"failed": 1}
    assert "SQLSTATE 53400" in (await rig.site("a")).last_sync_error


async def meets_a_lock(session, site):
    async with session.begin_nested():
        await session.execute(text("SELECT FROM writes FOR UPDATE NOWAIT"))


async def then_disconnected(session, site):
    with suppress(DBAPIError):
        await meets_a_lock(session, site)
    raise SiteDisconnected


async def then_another_error(session, site):
    with suppress(DBAPIError):
        await meets_a_lock(session, site)
    raise LookupError


def while_handling_it(error):
    async def function(session, site):
        try:
            await meets_a_lock(session, site)
        except DBAPIError:
            raise error from None

    return function


@pytest.mark.parametrize(
    ("function", "answer", "failures"),
    [
        (then_disconnected, "failed", 7),
        (then_another_error, "failed", 1),
        (while_handling_it(SyncError("Another import is running.")), "failed", 1),
        (meets_a_lock, 500, 0),
    ],
)
async def test_a_fault_that_the_function_recovers_from_is_forgotten(
    rig, function, answer, failures
):
    await rig.sql("INSERT INTO writes (value) VALUES ('held')")
    await rig.claimed("a", function=function)
    async with rig.holding("SELECT FROM writes FOR UPDATE"):
        assert await rig.deliver("a") == answer
    assert (await rig.site("a")).consecutive_sync_failures == failures


async def test_a_function_that_always_ends_in_a_500_is_never_blamed_and_waits(rig):
    async def cuts_its_connection(session, site):
        await write(session, site)
        await session.execute(text("SELECT pg_terminate_backend(pg_backend_pid())"))

    await rig.claimed("a", function=cuts_its_connection)
    for longest in (1, 8):
        assert await rig.drain() == {"500": 8}
        counts = await rig.sweep()
        assert (counts["repaired"], counts["claimed"]) == (1, 0)
        assert await rig.minutes_until_claimed("a") == longest

    site = await rig.site("a")
    assert (site.last_sync_outcome, site.consecutive_sync_failures) == (None, 0)
    assert (await rig.owed("a")).fault


class Encrypted(TypeDecorator):
    impl, cache_ok = String, True

    def process_bind_param(self, value, dialect):
        raise FileNotFoundError("key.pem")

    process_result_value = process_bind_param


async def test_a_column_type_that_raises_on_a_write_is_the_sites_failure(rig):
    async def function(session, site):
        await session.execute(select(literal("x", Encrypted)))

    await rig.claimed("a", function=function)
    assert await rig.drain() == {"failed": 1}


async def test_a_column_type_that_cannot_load_the_site_is_the_sites_failure(rig):
    class Base(DeclarativeBase):
        pass

    class Locked(SyncState, Base):
        __tablename__ = "sites"
        id: Mapped[str] = mapped_column(primary_key=True)
        tier: Mapped[str] = mapped_column(Encrypted)

    await rig.claimed("a", model=Locked, cadence={timedelta(days=1): True})
    assert await rig.drain() == {"failed": 1}
    assert (await rig.site("a")).last_sync_error.startswith("FileNotFoundError")


@pytest.mark.parametrize("setting", ["ROLE {role}", "search_path = tenant"])
async def test_a_function_may_act_as_its_tenant(rig, setting):
    role = f"tenant_{uuid4().hex}"
    await rig.sql(
        f"DO $$ BEGIN CREATE ROLE {role}; CREATE SCHEMA tenant AUTHORIZATION {role}"
        " CREATE TABLE members (n int); END $$"
    )

    async def function(session, site):
        for last in (False, True):
            await session.execute(text("SET LOCAL " + setting.format(role=role)))
            await session.execute(text("INSERT INTO tenant.members VALUES (1)"))
            if not last:
                await session.commit()

    await rig.claimed("a", function=function)
    assert await rig.drain() == {"synced": 1}
    assert await rig.sql("SELECT n FROM tenant.members") == [1, 1]


@pytest.mark.parametrize("through", ["a session hook", "the driver"])
async def test_a_function_that_sends_no_query_may_act_as_its_tenant_too(rig, through):
    switch = "SET LOCAL search_path = tenant"

    async def function(session, site):
        if through == "the driver":
            raw = await (await session.connection()).get_raw_connection()
            await raw.driver_connection.execute(switch)
        else:
            event.listen(session.sync_session, "after_begin", lambda *a: a[2].execute(text(switch)))

    await rig.claimed("a", function=function)
    assert await rig.deliver("a") == "synced"


async def test_row_level_security_that_hides_the_fleet_is_an_error_and_a_policy_mends_it(rig):
    role = f"app_{uuid4().hex}"
    await rig.sql(
        f"DO $$ BEGIN CREATE ROLE {role}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {role};"
        " ALTER TABLE sites ENABLE ROW LEVEL SECURITY; END $$"
    )
    await rig.start(engine_options=rig.server_settings(role=role))
    assert (await rig.sweep())["claimed"] == 0  # an empty table hides nothing

    await rig.add("a")
    assert (await rig.cloud.tick()).status_code == 500
    assert "Row-level security hides every row" in rig.events("site_sync_error")[0]["message"]

    await rig.sql(f"CREATE POLICY every_site ON sites TO {role} USING (true)")
    assert (await rig.sweep())["claimed"] == 1


async def test_a_sweep_whose_database_goes_silent_ends_in_time(rig, monkeypatch):
    proxy = await behind_a_proxy(rig)
    await rig.claimed("a")
    monkeypatch.setattr(sweeper, "DEADLINE_SECONDS", 0.3)
    proxy.go_silent()
    proxy.swallows_new = True

    assert (await asyncio.wait_for(rig.cloud.tick(), 30)).status_code == 500
    proxy.reset()
