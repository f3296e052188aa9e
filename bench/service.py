"""The handler as an app."""

import os

from fastapi import FastAPI

from bench.model import site_sync

sync = site_sync(os.environ["DATABASE_URL"])
app = FastAPI()
app.include_router(sync.router)
