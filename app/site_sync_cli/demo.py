"""Run the example service on SQLite and a local cloud, and sync a fleet where much goes wrong."""

import argparse
import asyncio
import os
import time
from importlib import import_module
from importlib.resources import files
from tempfile import TemporaryDirectory
from typing import Any
from uuid import UUID

import alembic.command
import alembic.config
from rich.text import Text
from sqlalchemy import delete, func, insert, select

from site_sync.settings import Settings
from site_sync.store import Store
from site_sync_cli import options
from site_sync_cli.demo_fleet import Character, cast
from site_sync_cli.terminal import console, say, span, table
from site_sync_example.members_api import CustomerSite, members_api
from site_sync_example.models import Member, Site
from site_sync_local import clock
from site_sync_local.cloud import LocalCloud, running_cloud
from site_sync_local.hosts import AppProcess, served
from site_sync_local.wiring import Wiring

SERVICE = "site_sync_example.app"
COLOURS = {"synced": "green", "failed": "red", "over_budget": "yellow"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 1 if the fleet does not end as it should."
    options.add_plan(parser)
    parser.add_argument(
        "--speed",
        type=options.positive(float, most=200),
        default=50,
        help="how many times faster than real time (default: 50)",
    )


def run(args: argparse.Namespace) -> int:
    wiring = options.planned(args) or Wiring()
    fleet = cast(float(wiring.setting("budget_seconds")))
    source = "the plan's" if args.plan else "the module's default"
    say(f"Syncing {len(fleet)} sites with {source} settings, on SQLite and a local cloud.", "bold")
    say(f"Time runs {args.speed:g}x faster; all times shown are scaled back.")
    say("")
    with TemporaryDirectory(prefix="site-sync-demo-") as folder:
        os.environ["DATABASE_URL"] = f"sqlite:///{folder}/sites.db"
        migrations = alembic.config.Config(str(files("site_sync_example") / "alembic.ini"))
        alembic.command.upgrade(migrations, "head")
        surprises = asyncio.run(_stage(wiring.scaled(args.speed), fleet))
    if surprises:
        say(f"These did not end as they should: {', '.join(surprises)}.", "bold red")
        return 1
    say("Every site ended as it should.", "bold green")
    return 0


async def _stage(wiring: Wiring, fleet: list[Character]) -> list[str]:
    customers = {
        c.name: CustomerSite(
            members=c.members, seconds=c.seconds / wiring.speed, fails_on_page=c.fails_on_page
        )
        for c in fleet
    }
    async with running_cloud(wiring) as cloud, served(members_api(customers)) as customers_url:
        demo = Demo(cloud, fleet)
        env = {**os.environ, **cloud.env, "no_proxy": "*"}
        try:
            async with AppProcess(f"{SERVICE}:app", env, demo.narrate) as service:
                cloud.front.instances.append(service.url)
                with console.status("") as demo.spinner:
                    await demo.play(customers_url)
            return await demo.review()
        finally:
            await demo.store.engine.dispose()


class Demo:
    def __init__(self, cloud: LocalCloud, fleet: list[Character]) -> None:
        self.cloud, self.speed = cloud, cloud.wiring.speed
        self.fleet = {str(UUID(int=n)): character for n, character in enumerate(fleet, 1)}
        self.ids = {character.name: site_id for site_id, character in self.fleet.items()}
        self.store = Store(import_module(SERVICE).sync.fleet, Settings.from_env(cloud.env))
        self.seen: dict[str, list[str]] = {site_id: [] for site_id in self.fleet}
        self.started = time.monotonic()
        self.spinner: Any = None

    async def play(self, customers_url: str) -> None:
        cloud, queue = self.cloud, self.cloud.queue
        sites = [
            {
                "id": UUID(site_id),
                "name": c.name,
                "url": f"{customers_url}/{c.name}",
                "tier": c.tier,
            }
            for site_id, c in self.fleet.items()
        ]
        async with self.store.transaction() as db:
            await db.execute(insert(Site), sites)

        self.started = time.monotonic()
        queue.pause()
        await cloud.tick()
        if task := queue.task_of(self.ids["lost"]):
            queue.remove(task.name)
        async with self.store.transaction() as db:
            await db.execute(delete(Site).where(Site.name == "deleted"))
        queue.resume()
        await cloud.idle()
        for delivery in list(queue.deliveries):
            if delivery.site_id == self.ids["twice"] and delivery.outcome == "synced":
                await queue.deliver(delivery.task)

        jump = self.store.settings.stuck_after_seconds
        await asyncio.sleep(0.05)  # lets the service's last line be shown first
        self._line("clock", f"jumps {span(jump * self.speed)}, to when a lost task is looked for")
        self.started -= jump
        await clock.advance(self.store, queue, jump)
        await cloud.tick()
        await cloud.idle()

    def narrate(self, event: dict[str, Any]) -> None:
        site_id = event.get("site_id", "")
        if site_id not in self.fleet:
            return self._line("service", event["message"])
        what = event.get("outcome") or event["event"].removeprefix("site_sync_")
        if what == "deferred":
            return None  # one instance stands in for three, so tasks often wait their turn
        self.seen[site_id].append(what)
        took = f" after {event['seconds'] * self.speed:.0f} s" if event.get("seconds") else ""
        waiting = [c.name for site, c in self.fleet.items() if not self.seen[site]]
        self.spinner.update(f"waiting for {', '.join(waiting)}")
        return self._line(self.fleet[site_id].name, what + took, COLOURS.get(what, "cyan"))

    async def review(self) -> list[str]:
        """Show what the database holds, and return the sites that are not as expected."""
        members = select(func.count()).where(Member.site_id == Site.id).scalar_subquery()
        async with self.store.engine.connect() as db:
            stored = {
                str(r.id): r for r in await db.execute(select(Site, members.label("members")))
            }
        rows, surprises = [], []
        for site_id, c in self.fleet.items():
            site = stored.get(site_id)
            outcome = site.last_sync_outcome if site else "vanished"
            found = (site.members, site.consecutive_sync_failures) if site else (0, 0)
            wanted = (c.members if c.ends == "synced" else 0, int(c.ends == "failed"))
            on_the_way = {c.ends, *c.also} <= set(self.seen[site_id])
            if (outcome, found) != (c.ends, wanted) or not on_the_way:
                surprises.append(c.name)
            took = f"{(site.last_sync_seconds or 0) * self.speed:.0f} s" if site else None
            rows.append(
                (c.name, Text(str(outcome), COLOURS.get(outcome, "cyan")), took, *found, c.story)
            )
        say("")
        table(["Site", "Outcome", ">Took", ">Members", ">Failures", ""], rows)
        return surprises

    def _line(self, who: str, what: str, style: str = "") -> None:
        elapsed = time.gmtime((time.monotonic() - self.started) * self.speed)
        stamp = time.strftime("%H:%M:%S", elapsed)
        console.print(Text.assemble((stamp, "dim"), f"  {who:<9} ", (what, style)), soft_wrap=True)
