"""Runs the migrations against DATABASE_URL."""

import asyncio

from alembic import context
from sqlalchemy import Connection

from site_sync_example.database import connect
from site_sync_example.models import Base


def migrate(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=Base.metadata, render_as_batch=True)
    context.run_migrations()


async def main() -> None:
    engine = connect()
    try:
        async with engine.begin() as connection:
            await connection.run_sync(migrate)
    finally:
        await engine.dispose()


asyncio.run(main())
