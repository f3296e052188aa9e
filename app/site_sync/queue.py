"""Every call to Cloud Tasks."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Self
from urllib.parse import quote

import google.auth
import grpc
from google.api_core import exceptions
from google.cloud import tasks_v2
from google.cloud.tasks_v2.services.cloud_tasks.transports import (
    CloudTasksGrpcAsyncIOTransport as Transport,
)

from site_sync.settings import Settings
from site_sync.state import Claim

CALLS_PER_SECOND = 500
CALL_TIMEOUT_SECONDS = 10


class QueueError(Exception):
    """Cloud Tasks refused a call, or did not answer it. The claim stays open."""


class Queue:
    def __init__(self, settings: Settings, transport: Transport, credentials: object) -> None:
        self.client = tasks_v2.CloudTasksAsyncClient(transport=transport)
        self._settings, self._credentials = settings, credentials
        self._next_call_at = 0.0
        self._calls_this_second = asyncio.Semaphore(CALLS_PER_SECOND)

    @classmethod
    def connect(cls, settings: Settings) -> Self:
        if address := settings.local_tasks_address:
            channel = grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
            return cls(settings, Transport(channel=channel), None)
        credentials, _ = google.auth.default(scopes=Transport.AUTH_SCOPES)
        return cls(settings, Transport(credentials=credentials), credentials)

    async def aclose(self) -> None:
        await self.client.transport.close()

    def task(self, claim: Claim) -> tasks_v2.Task:
        settings = self._settings
        site = quote(str(claim.site_id), safe="")
        request = {
            "http_method": tasks_v2.HttpMethod.POST,
            "url": f"{settings.task_url}/internal/sites/{site}/sync",
            "headers": {"Content-Type": "application/json"},
            "body": json.dumps({"claim_id": claim.id}).encode(),
            "oidc_token": {
                "service_account_email": settings.task_service_account,
                "audience": settings.task_url,
            },
        }
        deadline = timedelta(seconds=settings.dispatch_deadline_seconds)
        return tasks_v2.Task(
            name=self._name(claim), http_request=request, dispatch_deadline=deadline
        )

    async def send(self, claim: Claim, delay: float = 0) -> None:
        task = self.task(claim)
        if delay:
            task.schedule_time = datetime.now(UTC) + timedelta(seconds=delay)  # type: ignore[assignment]
        await self.create(task)

    async def create(self, task: tasks_v2.Task) -> None:
        async with self._call(needs="roles/cloudtasks.enqueuer"):
            with suppress(exceptions.AlreadyExists):
                await self.client.create_task(
                    parent=self._settings.queue, task=task, timeout=CALL_TIMEOUT_SECONDS
                )

    async def find(self, claim: Claim) -> tasks_v2.Task | None:
        async with self._call(needs="roles/cloudtasks.viewer"):
            with suppress(exceptions.NotFound):
                return await self.client.get_task(
                    name=self._name(claim), retry=None, timeout=CALL_TIMEOUT_SECONDS
                )
        return None

    def _name(self, claim: Claim) -> str:
        digest = hashlib.sha256(f"{claim.site_id}/{claim.id}".encode()).hexdigest()
        return f"{self._settings.queue}/tasks/{digest}"

    @asynccontextmanager
    async def _call(self, needs: str) -> AsyncIterator[None]:
        """Pace one call, and explain its failure."""
        loop = asyncio.get_running_loop()
        self._next_call_at = max(self._next_call_at + 1 / CALLS_PER_SECOND, loop.time())
        await asyncio.sleep(self._next_call_at - loop.time())
        # Even spacing alone would overshoot whenever a stalled loop or network catches up.
        await self._calls_this_second.acquire()
        try:
            yield
        except exceptions.PermissionDenied as denied:
            raise QueueError(self._explain(denied.message, needs)) from denied
        except exceptions.GoogleAPICallError as error:
            raise QueueError(f"{type(error).__name__}: {error.message}") from error
        finally:
            loop.call_later(1, self._calls_this_second.release)

    def _explain(self, denial: str, needs: str) -> str:
        caller = getattr(self._credentials, "service_account_email", "This process's account")
        if "iam.serviceAccounts.actAs" in denial:
            grant = f"roles/iam.serviceAccountUser on {self._settings.task_service_account}"
        else:
            grant = f"{needs} on {self._settings.queue}"
        return f"{caller} needs {grant}. Cloud Tasks said: {denial}"
