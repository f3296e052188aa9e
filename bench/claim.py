"""Claiming 1,000 sites from a large fleet."""

import re
import tracemalloc
from statistics import median
from typing import Any

from sqlalchemy import event

from bench.model import site_sync
from bench.stage import STEADY, Rows, Stage, timed
from site_sync.settings import Settings
from site_sync.store import Store
from site_sync_local.wiring import Wiring

ALL_DUE = STEADY | {"last_sync_attempted_at": "now() - interval '31 days' * (1 + random())"}


async def measure(stage: Stage) -> Rows:
    rows = [["Sites", "Due", "Seconds", "Python's peak", "PostgreSQL's largest sort"]]
    store = Store(site_sync(stage.url).fleet, Settings.from_env(Wiring().env))
    statements: list[Any] = []
    event.listen(
        store.engine.sync_engine, "before_cursor_execute", lambda *a: statements.append(a[2:4])
    )

    async def claim() -> float:
        seconds = await timed(store.claim_due())
        await stage.sql("UPDATE sites SET sync_claim_id = NULL WHERE sync_claim_id IS NOT NULL")
        return seconds

    for sites in (100_000, 1_000_000):
        for due, columns in (("steady state", STEADY), ("all", ALL_DUE)):
            await stage.fill(sites, **columns)
            async with store.engine.connect() as db:  # the first claim shows what to explain
                await claim()
                sql, values = statements[-1]
                plan = str((await db.exec_driver_sql(f"EXPLAIN ANALYZE {sql}", values)).all())
            sort = max(map(int, re.findall(r"Sort Method: [\w -]+: (\d+)kB", plan)))
            seconds = median([await claim() for _ in range(7)])
            tracemalloc.start()
            await claim()
            peak = tracemalloc.get_traced_memory()[1] // 1024
            tracemalloc.stop()
            rows.append([f"{sites:,}", due, f"{seconds:.3f}", f"{peak} kB", f"{sort} kB"])
    await store.engine.dispose()
    return rows
