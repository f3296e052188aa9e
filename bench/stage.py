"""What the benchmarks share: a database to fill, and services behind a local cloud."""

import asyncio
import os
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from multiprocessing import get_context
from time import perf_counter
from typing import Any, TypeVar

from sqlalchemy import NullPool, text
from sqlalchemy.ext.asyncio import create_async_engine

from bench.model import Base
from site_sync_local.cloud import LocalCloud, running_cloud
from site_sync_local.hosts import AppProcess
from site_sync_local.wiring import Wiring
from tools.postgres import Postgres
from tools.simulation.fleet import Fleet, simulate

T = TypeVar("T")
Story = Callable[[Fleet], Awaitable[T]]
Rows = list[list[str]]
SEED = int(os.environ.get("SEED", 1))
SEEDS = range(3 * SEED, 3 * SEED + 3)


def _fleet(last_sync: str) -> dict[str, str]:
    """A fifth daily and the rest monthly."""
    return {
        "tier": "CASE WHEN n % 5 = 0 THEN 'pro' ELSE 'free' END",
        "last_sync_attempted_at": last_sync,
        "last_synced_at": last_sync,
        "last_sync_outcome": "'synced'",
        "last_sync_seconds": "least(500, exp(random_normal(2, 1.5)))",
    }


_SCATTERED = "(n::bigint * 7919 % 1000 / 1100.0)"  # from 0 to 0.9, in no order
NONE_DUE = _fleet(f"now() - {_SCATTERED} * interval '1 day' * (1 + 29 * sign(n % 5))")
ALL_DUE = _fleet(f"now() - (1 + {_SCATTERED}) * interval '31 days'")


class Stage:
    def __init__(self, postgres: Postgres) -> None:
        self.postgres, self.url = postgres, postgres.create_database()
        self.services: list[AppProcess] = []
        self.engine = create_async_engine(
            self.url, poolclass=NullPool, isolation_level="AUTOCOMMIT"
        )

    def simulate(self, stories: Iterable[tuple[Story[T], int, Wiring]]) -> list[T]:
        """Each story with its seed and wiring, in a process and a database of its own."""
        # They give way to whatever is measured in real time.
        with ProcessPoolExecutor(None, get_context("spawn"), partial(os.nice, 19)) as cores:
            told = [
                cores.submit(simulate, self.postgres.create_database(), story, seed, wiring)
                for story, seed, wiring in stories
            ]
            return [story.result() for story in told]

    async def sql(self, statement: str, **values: object) -> list[Any]:
        async with self.engine.connect() as db:
            result = await db.execute(text(statement), values)
            return list(result.scalars()) if result.returns_rows else []

    async def until(self, query: str, every: float = 0.05) -> None:
        while await self.sql(query) != [True]:  # noqa: ASYNC110
            await asyncio.sleep(every)

    async def fill(self, sites: int, **columns: str) -> None:
        """Replace the fleet. Each column is SQL, in which `n` is the site's id."""
        await self.sql("DROP SCHEMA public CASCADE")
        await self.sql("CREATE SCHEMA public")
        async with self.engine.connect() as db:
            await db.run_sync(Base.metadata.create_all)
        names, values = ", ".join(["id", *columns]), ", ".join(["n", *columns.values()])
        await self.sql(
            f"INSERT INTO sites ({names}) SELECT {values} FROM generate_series(1, {sites}) n"
        )
        await self.sql("VACUUM ANALYZE sites")
        await self.sql("CHECKPOINT")

    def env(self, cloud: LocalCloud) -> dict[str, str]:
        return {**os.environ, **cloud.env, "DATABASE_URL": self.url, "no_proxy": "*"}

    @asynccontextmanager
    async def cloud(
        self, app: str, wiring: Wiring, instances: int = 1
    ) -> AsyncIterator[LocalCloud]:
        async with running_cloud(wiring) as cloud, AsyncExitStack() as stack:
            for _ in range(instances):
                service = AppProcess(f"bench.{app}:app", self.env(cloud), lambda _: None)
                self.services.append(service)
                cloud.front.instances.append((await stack.enter_async_context(service)).url)
            yield cloud


async def timed(work: Awaitable[object]) -> float:
    started = perf_counter()
    await work
    return perf_counter() - started


async def run(*command: str, env: dict[str, str] | None = None) -> None:
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=PIPE, stderr=PIPE)
    _, errors = await process.communicate()
    assert process.returncode in (0, 1), errors  # 1 is a verdict, such as "does not fit"
    assert not errors, errors
