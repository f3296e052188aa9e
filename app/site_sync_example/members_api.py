"""Customer sites for the demo and the tests to sync from. Not part of the service."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import dataclass

from fastapi import FastAPI, HTTPException

PAGE_SIZE = 100


@dataclass(kw_only=True)
class CustomerSite:
    members: int
    seconds: float = 0  # to serve all its pages
    fails_on_page: int | None = None


def members_api(sites: Mapping[str, CustomerSite]) -> FastAPI:
    """Serves each site's members at /NAME/members."""
    api = FastAPI()

    @api.get("/{name}/members")
    async def members(name: str, page: int = 1) -> dict[str, object]:
        site = sites[name]
        pages = max(1, math.ceil(site.members / PAGE_SIZE))
        await asyncio.sleep(site.seconds / pages)
        if page == site.fails_on_page:
            raise HTTPException(500)
        ids = range(site.members)[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        return {
            "members": [{"id": n, "email": f"member{n}@{name}.example"} for n in ids],
            "next_page": page + 1 if page < pages else None,
        }

    return api
