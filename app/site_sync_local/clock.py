"""Moves time forward, by making everything that site-sync has stored older."""

from datetime import timedelta

from sqlalchemy import DateTime, func

from site_sync import SyncState
from site_sync.store import Store
from site_sync_local.queue import LocalQueue


async def advance(store: Store, queue: LocalQueue, seconds: float) -> None:
    own = (store.c[name] for name in SyncState.__annotations__)
    times = [column for column in own if isinstance(column.type, DateTime)]
    older = {
        column: column - timedelta(seconds=seconds)
        if store.engine.name == "postgresql"
        else func.strftime("%Y-%m-%d %H:%M:%f000", column, f"{-seconds:f} seconds")
        for column in times
    }
    async with store.transaction() as db:
        await db.execute(store.update.values(older))
    queue.skip(seconds)
