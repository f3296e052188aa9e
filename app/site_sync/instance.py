"""What one running process holds, and its answers to the two routes."""

import json
import re
import time
from collections.abc import Awaitable

from starlette.requests import Request
from starlette.responses import JSONResponse

from site_sync.delivery import Deliveries
from site_sync.fleet import Fleet
from site_sync.logs import Log, describe
from site_sync.queue import Queue
from site_sync.settings import Settings
from site_sync.state import Claim, Outcome, Result, SiteBusy, UnknownSite
from site_sync.store import Store
from site_sync.sweep import Sweeper
from site_sync.tokens import Refused, Verifier

MAX_BODY_BYTES = 1024


class Instance:
    def __init__(self, fleet: Fleet, settings: Settings) -> None:
        self.fleet, self.settings = fleet, settings
        self.log = Log(settings.queue)
        self.verifier = Verifier(settings.local_certs_url)
        self.store = Store(fleet, settings)
        self.queue = Queue.connect(settings)
        self.sweeper = Sweeper(store=self.store, queue=self.queue, log=self.log)
        self.deliveries = Deliveries(self.store, self.queue, self.log)

    async def aclose(self) -> None:
        await self.deliveries.stop()
        await self.queue.aclose()

    async def sweep(self, request: Request) -> JSONResponse:
        token = request.headers.get("authorization", "")
        await self.verifier.verify(token, self.settings.sweep_url, self.settings.sweep_allowed_sas)
        counts = await self.sweeper.sweep()
        return JSONResponse(counts, 500 if counts["enqueue_failed"] else 200)

    async def sync(self, request: Request) -> JSONResponse:
        arrived = time.monotonic()
        token = request.headers.get("authorization", "")
        await self.verifier.verify(token, self.settings.task_url, self.settings.task_allowed_sas)
        site_id, claim_id = request.path_params["site_id"], await _read_claim_id(request)
        try:
            claim = Claim(site_id=self.fleet.parse_id(site_id), id=claim_id)
        except UnknownSite:
            self.deliveries.report(site_id, Result(outcome=Outcome.VANISHED))
            return JSONResponse({"outcome": Outcome.VANISHED})
        return JSONResponse({"outcome": await self.deliveries.deliver(claim, arrived)})

    async def answer(self, request: Request, route: Awaitable[JSONResponse]) -> JSONResponse:
        """Keep faults from the host's handlers, whose 429 or 503 would slow the whole queue."""
        try:
            return await route
        except Refused as refused:
            reason = refused.reason
            message = f"Refused a request: {reason}."
            self.log("WARNING", "site_sync_refused", message, reason=reason, **refused.details)
            challenge = {"WWW-Authenticate": "Bearer"} if refused.status == 401 else None
            return JSONResponse({"error": reason}, refused.status, challenge)
        except SiteBusy:
            return JSONResponse({"error": "busy"}, 409)
        except Exception as error:
            self.log("ERROR", "site_sync_error", describe(error), **request.path_params)
            return JSONResponse({"error": "internal"}, 500)


async def _read_claim_id(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Refused(413, "body_too_large")
    try:
        claim_id: str = json.loads(body)["claim_id"]
        if re.fullmatch(r"[\w-]{1,36}", claim_id, re.ASCII):
            return claim_id
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise Refused(400, "malformed_body")
