"""Serve your app behind the local cloud, which sweeps at once and then every interval.

It needs no Google account. It does use your app's database and your sync function for real.
"""

import argparse
import asyncio
import os
import signal
import sys
from dataclasses import replace
from typing import Any

from fastapi import FastAPI

from site_sync_cli import CommandError, options, plain, target
from site_sync_local.cloud import running_cloud
from site_sync_local.hosts import StartupFailed, served
from site_sync_local.wiring import Wiring


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_app(parser)
    parser.add_argument(
        "--speed",
        type=options.positive(float, most=1000),
        default=1,
        help="run this many times faster: budget, waits and cadences all shrink (default: 1)",
    )
    parser.add_argument(
        "--port", type=options.positive(int, most=65535), default=8000, help="(default: 8000)"
    )


def run(args: argparse.Namespace) -> int:
    wiring = (options.planned(args) or Wiring()).scaled(args.speed)
    own = {"SITE_SYNC_APP": args.app.strip(), target.DEV_SPEED: f"{args.speed:g}"}
    wiring = replace(wiring, env={**wiring.env, **own})
    os.environ.update(wiring.env)
    try:
        asyncio.run(serve(_app(args), wiring, args.port))
    except StartupFailed as error:
        raise CommandError(str(error)) from None
    return 0


def _app(args: argparse.Namespace) -> Any:
    sync, named = target.load_sync(args), target.load(args)
    if app := target.only_one(FastAPI) if named is sync else named:
        return app
    _note(f"{args.app} leads to no app, so only its two routes are served. Name your app instead.")
    app = FastAPI()
    app.include_router(sync.router)
    return app


async def serve(app: Any, wiring: Wiring, port: int) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with running_cloud(wiring) as cloud, served(app, cloud.env, port) as url:
        cloud.front.instances.append(url)
        cloud.on_failed_tick = lambda status: _note(f"The sweep answered {status}.")
        cloud.queue.on_dead_letter = lambda d: _note(f"Dead letter: {d.site_id} ({d.status}).")
        interval = float(wiring.setting("sweep_interval_seconds"))
        sweeps = "the plan pauses sweeps" if wiring.job_paused else f"sweeps every {interval:g} s"
        _note(f"Serving {url} at {wiring.speed:g}x speed; {sweeps}. Ctrl-C stops it.")
        _note("To aim the other commands at this run:")
        _note("  export " + " ".join(f"{name}={value}" for name, value in cloud.env.items()))
        job = asyncio.create_task(cloud.run_job())
        await stop.wait()
        job.cancel()
        cloud.queue.pause()


def _note(text: str) -> None:
    print(plain(text), file=sys.stderr)
