"""The service: `uvicorn site_sync_example.app:app`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from fastapi import FastAPI
from sqlalchemy.ext.asyncio import async_sessionmaker

from site_sync import SiteSync
from site_sync_example.connector import sync_site
from site_sync_example.database import connect
from site_sync_example.models import Site

engine = connect()
sessions = async_sessionmaker(engine)

sync = SiteSync(
    Site,
    sessions,
    sync_site,
    cadence={timedelta(days=1): Site.tier == "pro", timedelta(days=30): Site.tier == "free"},
)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)
app.include_router(sync.router)
