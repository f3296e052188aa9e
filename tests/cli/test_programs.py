"""dev, demo and --help, run as a user runs them."""

import asyncio
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from site_sync_cli.main import COMMANDS, main
from tests.support.rig import until
from tools.postgres import free_port
from tools.toolchain import REPO

SITE_SYNC = Path(sys.executable).with_name("site-sync")

THEIR_APP = """
from datetime import timedelta
from fastapi import FastAPI
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from site_sync import SiteSync
from tests.support.rig import Site, write

sessions = async_sessionmaker(create_async_engine({url!r}))
sync = SiteSync(Site, sessions, write, cadence={{timedelta(minutes=1): True}})
app = FastAPI()
app.get("/own")(lambda: "their route")
app.include_router(sync.router)
"""


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_explains_itself(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    summary = sys.modules[f"site_sync_cli.{command}"].__doc__.split()[:3]
    assert " ".join(summary) in capsys.readouterr().out


@pytest.mark.parametrize("name", ["sync", "app"])
async def test_dev_serves_the_users_app_and_sweeps_it_on_a_plans_settings(
    rig, tmp_path, name, small_plan
):
    (tmp_path / "theirs.py").write_text(THEIR_APP.format(url=rig.url))
    await rig.add("a")
    port = free_port()
    dev = await asyncio.create_subprocess_exec(
        *(SITE_SYNC, "dev", f"--app=theirs:{name}", f"--port={port}", "--speed=100"),
        *(f"--plan={small_plan}", "--queue=fast"),
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(REPO)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    try:
        await until(lambda: rig.sql("SELECT 1 FROM writes OFFSET 1"))  # so two sweeps have run
        assert (await rig.http.get(f"http://127.0.0.1:{port}/own")).json() == "their route"
    finally:
        dev.send_signal(signal.SIGINT)
        out, err = await dev.communicate()
    assert dev.returncode == 0
    assert b"sweeps every 0.6 s" in err
    assert b"queues/fast" in out


def test_make_demo_checks_its_plan_and_ends_as_it_should():
    ran = subprocess.run(
        [sys.executable, "-m", "tools.demo"], cwd=REPO, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    for line in ("Holds: 0 violations", "Refused: 1 violation", "repaired", "3,900"):
        assert line in ran.stdout


def test_the_demo_fails_if_a_site_ends_otherwise():
    program = """
from dataclasses import replace
from site_sync_cli import demo, demo_fleet
from site_sync_cli.main import main
demo.cast = lambda budget: [replace(c, seconds=0) for c in demo_fleet.cast(budget)]
raise SystemExit(main(["demo"]))
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.returncode == 1
    assert "did not end as they should: huge." in ran.stdout
