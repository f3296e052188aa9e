"""Loads the user's app and settings, and turns what can go wrong with them into one line."""

import argparse
import asyncio
import os
import re
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from importlib import import_module
from operator import attrgetter
from typing import Any, TypeVar

from google.auth.exceptions import GoogleAuthError
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from site_sync import QueueError, SettingsError, SiteBusy, SiteSync, UnknownSite
from site_sync.logs import describe
from site_sync.settings import Settings
from site_sync.store import Store
from site_sync_cli import CommandError, options
from site_sync_local.wiring import Wiring

CONNECT_SECONDS = 10
DEV_SPEED = "SITE_SYNC_DEV_SPEED"  # `dev` exports it, so that other commands keep its time

T = TypeVar("T")


def load_settings(args: argparse.Namespace, *, needs_queue: bool) -> Settings:
    """Put the settings where the app will look for them too: in the environment."""
    args.wiring = options.planned(args)
    if args.wiring:
        os.environ.update(args.wiring.env)
    elif "SITE_SYNC_QUEUE" not in os.environ:
        if needs_queue:
            raise CommandError("This needs the real queue. Give --plan, or set the module's env.")
        print("No --plan or SITE_SYNC_QUEUE: assuming the module's defaults.", file=sys.stderr)
        os.environ.update({**Wiring().env, **os.environ})
    try:
        return Settings.from_env()
    except SettingsError as error:
        heading, *faults = str(error).split("\n  ")
        raise CommandError(f"{heading} {'; '.join(faults)}.") from None


def load(args: argparse.Namespace) -> Any:
    """Import `--app` as uvicorn would."""
    module_name, _, name = args.app.strip().partition(":")
    if not (module_name and name):
        raise CommandError(f"--app is {args.app!r}, but must read MODULE:NAME.")
    sys.path.insert(0, args.app_dir)
    try:
        with redirect_stdout(sys.stderr):
            return attrgetter(name)(import_module(module_name))
    except Exception as error:
        unset = isinstance(error, KeyError) and str(error).isupper()
        hint = ". Is that variable set?" if unset else ""
        raise CommandError(f"Cannot load {args.app}: {describe(error)}{hint}") from None


def only_one(kind: type[T]) -> T | None:
    """The one such object that the imported modules hold, if there is just one."""
    values = (
        v for module in list(sys.modules.values()) for v in getattr(module, "__dict__", {}).values()
    )
    found = {value for value in values if issubclass(type(value), kind)}
    return found.pop() if len(found) == 1 else None


def load_sync(args: argparse.Namespace) -> SiteSync:
    named = load(args)
    is_app = callable(named) and not isinstance(named, type)
    sync = only_one(SiteSync) if is_app else named
    if not isinstance(sync, SiteSync):
        raise CommandError(
            f"{args.app} is not a SiteSync, or an app with just one. Name your SiteSync."
        )
    speed = float(os.environ.get(DEV_SPEED, 1))
    sync.fleet.cadences = {period / speed: c for period, c in sync.fleet.cadences.items()}
    return sync


def with_database(
    args: argparse.Namespace, settings: Settings, work: Callable[[SiteSync, Store], Awaitable[T]]
) -> T:
    """Run `work` on the app's database."""
    sync = load_sync(args)
    try:
        store = Store(sync.fleet, settings)
    except TypeError as error:
        raise CommandError(f"Cannot use {args.app}: {error}") from None

    async def connected() -> T:
        try:
            await _reach(store)
            return await work(sync, store)
        finally:
            await store.engine.dispose()

    return run(connected)


def run(work: Callable[[], Awaitable[T]]) -> T:
    async def quietly() -> T:
        with redirect_stdout(sys.stderr):  # standard output is for the command's answer
            return await work()

    try:
        return asyncio.run(quietly())
    except UnknownSite as error:
        raise CommandError(f"No site has the id {str(error)!r}.") from None
    except (QueueError, SiteBusy) as error:
        raise CommandError(str(error)) from None
    except GoogleAuthError as error:
        raise CommandError(f"This needs Google credentials: {describe(error)}") from None
    except (SQLAlchemyError, ConnectionError) as error:
        unmigrated = re.search(
            "no such (table|column)|(relation|column) .* does not exist", str(error)
        )
        hint = ". Has the migration been applied?" if unmigrated else ""
        raise CommandError(f"The database refused: {describe(error)}{hint}") from None


async def find_site(store: Store, typed: str) -> Any:
    """The id of the site that was meant, with or without the spaces pasted around it."""
    async with store.engine.connect() as db:
        for text in (typed, typed.strip()):
            site_id = store.fleet.parse_id(text)
            query = select(store.key).where(store.is_site)
            if await db.scalar(query, {"_site": site_id}) is not None:
                return site_id
    raise UnknownSite(typed)


async def _reach(store: Store) -> None:
    try:
        async with asyncio.timeout(CONNECT_SECONDS), store.engine.connect():
            pass
    except Exception as error:  # drivers raise their own types while connecting
        url = store.engine.url
        place = "/".join(filter(None, [url.host, url.database]))
        raise CommandError(f"Cannot reach the database {place}: {describe(error)}") from None
