import asyncio
import json
import os
import sys
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import google.auth
import pytest
from google.auth.exceptions import DefaultCredentialsError
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

from site_sync import SiteSync
from site_sync_cli.main import main
from tests.support.rig import CADENCE, Site, write


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refused(self, message):
        """Whether it exited 2 with one line that holds `message`."""
        (line,) = (line for line in self.err.splitlines() if "assuming" not in line)
        return (self.status, self.out) == (2, "") and message in line


@pytest.fixture
def cli(rig, capsys, monkeypatch):
    """Runs a command against the rig's database. It sees the queue only if given `env`."""

    def no_credentials(**_):
        raise DefaultCredentialsError("None were found.")

    monkeypatch.setattr(google.auth, "default", no_credentials)
    monkeypatch.setattr(sys, "path", [*sys.path])

    async def run(*arguments, env=None, app="theirs:sync", url=rig.url):
        sessions = async_sessionmaker(create_async_engine(url))
        theirs = SimpleNamespace(sync=SiteSync(Site, sessions, write, cadence=CADENCE), number=1)
        monkeypatch.setitem(sys.modules, "theirs", theirs)
        rig.events()
        with patch.dict(os.environ, env or {}):
            status = await asyncio.to_thread(main, [*arguments, *(["--app", app] if app else [])])
        return Ran(status, *capsys.readouterr())

    return run
