"""Deliveries whose sync does nothing, nine in flight, each with a token of its own."""

import asyncio
from collections.abc import Iterator
from contextlib import AsyncExitStack
from statistics import median
from urllib.parse import urlsplit

from bench.stage import Rows, Stage, timed
from site_sync_local.cloud import LocalCloud
from site_sync_local.wiring import Wiring

IN_FLIGHT, ROUNDS = 9, 5
HANDLER = "/internal/sites"
ROUTES = {
    "site-sync": (HANDLER, 2000, {}),
    "bare route, two committed UPDATEs": ("/bare", 2000, {}),
    "site-sync with stock verification": (HANDLER, 90, {"VERIFY": "inline"}),
    "the same, in a thread": (HANDLER, 500, {"VERIFY": "thread"}),
}


async def measure(stage: Stage) -> Rows:
    rates: dict[str, list[float]] = {name: [] for name in ROUTES}
    wiring = Wiring().with_settings(slots=IN_FLIGHT)
    async with AsyncExitStack() as stack:
        clouds = {
            name: await stack.enter_async_context(stage.cloud("peers", wiring, 1, **env))
            for name, (_, _, env) in ROUTES.items()
        }
        for _ in range(ROUNDS):  # in turns, so that a noisy minute hurts all alike
            for name, (path, count, _env) in ROUTES.items():
                await stage.fill(20_000, sync_claim_id="CASE WHEN n <= 2000 THEN n::text END")
                rates[name].append(await _rate(clouds[name], path, count))
    ours = median(rates["site-sync"])
    return [["Route", "A second", "site-sync as a multiple of it"]] + [
        [name, f"{median(rate):.0f}", f"{ours / median(rate):.2f}"] for name, rate in rates.items()
    ]


async def _rate(cloud: LocalCloud, path: str, count: int) -> float:
    cloud.faults.keys_seconds = 0.02
    account, audience = map(cloud.wiring.setting, ("task_service_account", "task_url"))

    def request(site: int) -> bytes:
        body, token = f'{{"claim_id": "{site}"}}', cloud.keys.token(account, audience, sub=site)
        return (
            f"POST {path}/{site}/sync HTTP/1.1\r\nHost: api\r\nAuthorization: Bearer {token}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}"
        ).encode()

    requests = iter([request(site) for site in range(1, count + 1)])
    port = urlsplit(cloud.front.instances[0]).port
    return count / await timed(asyncio.gather(*(_send(port, requests) for _ in range(IN_FLIGHT))))


async def _send(port: int | None, requests: Iterator[bytes]) -> None:
    """A bare socket, because an HTTP client would take a core from the route."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for request in requests:
        writer.write(request)
        assert (await reader.readuntil(b"}")).endswith(b'"synced"}')
    writer.close()
