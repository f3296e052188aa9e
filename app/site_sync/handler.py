"""The object that an app builds: a router, and two calls of its own."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from sqlalchemy.ext.asyncio import async_sessionmaker
from starlette.convertors import PathConvertor, register_url_convertor

from site_sync.fleet import Cadences, Fleet
from site_sync.instance import Instance
from site_sync.settings import Settings
from site_sync.state import SiteId, SyncState
from site_sync.store import Store

SiteT = TypeVar("SiteT", bound=SyncState)


class _AnyText(PathConvertor):
    regex = "(?s:.*)"


register_url_convertor("site_sync_id", _AnyText())


class SiteSync:
    """Runs `function` once per cadence for each site. Include `router` in the app."""

    def __init__(
        self,
        model: type[SiteT],
        sessions: async_sessionmaker[Any],
        function: Callable[[Any, SiteT], Awaitable[object]],
        *,
        cadence: Cadences,
        on_stalled: Callable[[SiteT], Awaitable[object]] | None = None,
    ) -> None:
        self.fleet = Fleet(model, sessions, function, cadence, on_stalled)
        self._instance: Instance | None = None

        # Plain routes skip the host's dependencies, which could read the body or want a user.
        self.router = APIRouter(lifespan=self._lifespan)
        for path, endpoint in [
            ("/internal/sites-sweep", self._sweep),
            ("/internal/sites/{site_id:site_sync_id}/sync", self._sync),
        ]:
            self.router.add_route(path, endpoint, ["POST"], include_in_schema=False)

    async def sync_now(self, site_id: SiteId) -> bool:
        """Claim and enqueue a site, whatever its cadence or breaker. False if already claimed."""
        async with self._borrow() as instance:
            opened, unsent = await instance.store.claim_now(self.fleet.parse_id(site_id))
            if unsent:
                await instance.queue.send(unsent)
                await instance.store.mark_sent([unsent])
            return opened

    async def reconnect(self, site_id: SiteId) -> None:
        """Close a site's breaker, so that sweeps claim it again when it is due."""
        store = self._instance.store if self._instance else Store(self.fleet, Settings.from_env())
        await store.close_breaker(self.fleet.parse_id(site_id))

    async def _sweep(self, request: Request) -> Response:
        return await self._started.answer(request, self._started.sweep(request))

    async def _sync(self, request: Request) -> Response:
        return await self._started.answer(request, self._started.sync(request))

    @property
    def _started(self) -> Instance:
        if self._instance is None:
            raise RuntimeError(
                "The router's lifespan has not run. Include it in the outermost app."
            )
        return self._instance

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        async with self._borrow() as self._instance:
            try:
                yield
            finally:
                self._instance = None

    @asynccontextmanager
    async def _borrow(self) -> AsyncIterator[Instance]:
        """The running instance, or a short-lived one for a script that serves no routes."""
        if self._instance:
            yield self._instance
        else:
            async with aclosing(Instance(self.fleet, Settings.from_env())) as instance:
                yield instance
