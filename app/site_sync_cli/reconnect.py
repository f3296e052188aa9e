"""Close one site's breaker, so that sweeps claim it again when it is due."""

import argparse

from site_sync import SiteSync
from site_sync.store import Store
from site_sync_cli import options, target
from site_sync_cli.terminal import Answer, say, show

configure = options.for_one_site


def run(args: argparse.Namespace) -> int:
    async def work(sync: SiteSync, store: Store) -> Answer:
        site_id = await target.find_site(store, args.site)
        await sync.reconnect(site_id)
        return {"site_id": str(site_id), "breaker": "closed"}

    answer = target.with_database(args, target.load_settings(args, needs_queue=False), work)
    show(args, answer, lambda _: say(f"The breaker of {answer['site_id']} is closed."))
    return 0
