"""Claim and enqueue one site now, whatever its cadence, its breaker or the cap."""

import argparse

from site_sync import QueueError, SiteSync
from site_sync.store import Store
from site_sync_cli import CommandError, options, target
from site_sync_cli.terminal import Answer, say, show

configure = options.for_one_site


def run(args: argparse.Namespace) -> int:
    async def work(sync: SiteSync, store: Store) -> Answer:
        site_id = await target.find_site(store, args.site)
        try:
            return {"site_id": str(site_id), "claimed": await sync.sync_now(site_id)}
        except QueueError as error:
            raise CommandError(
                f"It is claimed, but waits for a sweep to enqueue it. {error}"
            ) from None

    answer = target.with_database(args, target.load_settings(args, needs_queue=True), work)
    done = "is claimed and enqueued" if answer["claimed"] else "already has an open claim"
    show(args, answer, lambda _: say(f"{answer['site_id']} {done}."))
    return 0
