import asyncio
import importlib
import sys
from importlib.resources import files

import alembic.command
import alembic.config
import pytest


@pytest.fixture(params=["postgresql", "sqlite"])
def migrate(request, tmp_path, monkeypatch):
    """Points DATABASE_URL at an empty database, and runs Alembic's commands on it."""
    url = f"sqlite:///{tmp_path}/sites.db"
    if request.param == "postgresql":
        url = request.getfixturevalue("database_url").replace("+asyncpg", "")
    monkeypatch.setenv("DATABASE_URL", url + "\n")  # as `echo` leaves it in a secret
    config = alembic.config.Config(str(files("site_sync_example") / "alembic.ini"))
    return lambda command, *a: asyncio.to_thread(getattr(alembic.command, command), config, *a)


@pytest.fixture
def service(migrate):
    """The example's module, imported afresh for that database."""
    sys.modules.pop("site_sync_example.app", None)
    return importlib.import_module("site_sync_example.app")
