"""Cloud Run's front end: takes a request for a service's URL to an instance on loopback."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from urllib.parse import urlsplit

import httpx

from site_sync_local.faults import Faults
from site_sync_local.keys import Keys
from site_sync_local.wiring import Wiring


class Front:
    def __init__(self, wiring: Wiring, keys: Keys, faults: Faults) -> None:
        self.wiring, self.keys, self.faults = wiring, keys, faults
        self.instances: list[str] = []  # base URLs; each serves both the service and the worker
        self.sweeps_go_to: str | None = None  # a process apart, as the service is beside a worker
        self._load: Counter[str] = Counter()
        # A transport, not a client: no proxy, no redirect, and so no way off loopback.
        self.transport: httpx.AsyncBaseTransport = httpx.AsyncHTTPTransport(
            verify=False, limits=httpx.Limits(max_connections=None, keepalive_expiry=1)
        )

    async def aclose(self) -> None:
        await self.transport.aclose()

    async def request(
        self,
        method: str,
        url: str,
        account: str,
        audience: str,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> httpx.Response:
        parts = urlsplit(url)
        service = f"{parts.scheme}://{parts.netloc}"
        if service not in map(self.wiring.setting, ("task_url", "sweep_url")):
            return httpx.Response(404)
        if "run.routes.invoke" in self.faults.denied or account in self.faults.refused:
            return httpx.Response(403)
        if not self.instances:
            return httpx.Response(503)
        if self.faults.no_room and self.faults.strikes(self.faults.no_room):
            return httpx.Response(429)

        is_sweep = url == self.wiring.job_uri
        instance = self.sweeps_go_to if is_sweep and self.sweeps_go_to else self._choose()
        token = {"Authorization": f"Bearer {self.keys.token(account, audience)}"}
        target = instance + url.removeprefix(service)
        request = httpx.Request(method, target, headers={**(headers or {}), **token}, content=body)
        # The timeout in `env` is that of the service that runs syncs.
        timeout = None if is_sweep else float(self.wiring.setting("request_timeout_seconds"))
        self._load[instance] += 1
        try:
            async with asyncio.timeout(timeout):
                response = await self.transport.handle_async_request(request)
                await response.aread()
                return response
        except TimeoutError:
            return httpx.Response(504)  # and, as on Cloud Run, the code runs on
        except httpx.ConnectError:
            return httpx.Response(503)
        except httpx.TransportError:
            return httpx.Response(500)  # the instance was killed with the request in it
        finally:
            self._load[instance] -= 1

    def _choose(self) -> str:
        if self.faults.one_instance:
            return self.instances[0]
        if self.wiring.worker_concurrency:
            return min(self.instances, key=self._load.__getitem__)
        # A shared service takes 80 requests an instance, so nothing steers a sync to a free slot.
        return self.faults.dice.choice(self.instances)
