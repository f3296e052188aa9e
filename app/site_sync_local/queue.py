"""A Cloud Tasks queue: what it holds, when it dispatches, and what it logs."""

import asyncio
import heapq
import itertools
import json
import math
import time
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx
from google.cloud import tasks_v2
from grpc import StatusCode

from site_sync_local.faults import Faults
from site_sync_local.front import Front
from site_sync_local.wiring import Wiring

NAME_RESERVED_SECONDS = 3600  # the shortest that Google promises
IDLE_AFTER_SECONDS = 60  # and then it has to ramp up again
_CODES = {
    400: StatusCode.INVALID_ARGUMENT,
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    409: StatusCode.ABORTED,
    429: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """One request that the queue made, and its answer."""

    task: tasks_v2.Task
    status: int
    outcome: str | None

    @property
    def site_id(self) -> str:
        return site_of(self.task)


def site_of(task: tasks_v2.Task) -> str:
    request = task.http_request
    in_url = unquote(urlsplit(request.url).path.rsplit("/", 2)[-2])
    return str(json.loads(request.body).get("site_id", in_url))


class LocalQueue:
    def __init__(self, wiring: Wiring, front: Front, faults: Faults) -> None:
        self.wiring, self.front, self.faults = wiring, front, faults
        self.tasks: dict[str, tasks_v2.Task] = {}
        self.in_flight: set[asyncio.Task[None]] = set()
        self.paused = False
        self.deliveries: list[Delivery] = []
        self.log: list[dict[str, Any]] = []  # as Cloud Logging would hold it
        self.dead_letters: list[Delivery] = []
        self.on_dead_letter: Callable[[Delivery], object] = self.dead_letters.append
        self._skipped = 0.0
        self._schedule: list[tuple[float, int, str]] = []
        self._due: deque[str] = deque()
        self._ramp_began = self._last_busy = -math.inf
        self._order = itertools.count()
        self._reserved: OrderedDict[str, float] = OrderedDict()
        self._timer: asyncio.TimerHandle | None = None

    def add(self, task: tasks_v2.Task) -> bool:
        """False if the name is taken."""
        while self._reserved and next(iter(self._reserved.values())) < self._now():
            self._reserved.popitem(last=False)
        if task.name in self.tasks or task.name in self._reserved:
            return False
        self.tasks[task.name] = task
        due = tasks_v2.Task.pb(task).schedule_time.ToNanoseconds() / 1e9
        self._run_in(max(0, due - time.time()), task.name)
        return True

    def task_of(self, site_id: object) -> tasks_v2.Task | None:
        """The newest task that the queue holds for a site."""
        return next((t for t in reversed(self.tasks.values()) if site_of(t) == str(site_id)), None)

    def remove(self, name: str) -> None:
        if self.tasks.pop(name, None) is not None:
            self._reserved[name] = self._now() + NAME_RESERVED_SECONDS / self.wiring.speed

    def purge(self) -> None:
        for name in list(self.tasks):
            self.remove(name)

    def pause(self) -> None:
        self.paused = True

    def resume(self) -> None:
        self.paused = False
        self._dispatch()

    def skip(self, seconds: float) -> None:
        self._skipped += seconds
        self._dispatch()

    def next_due_in(self) -> float | None:
        """None if no task waits. Tasks that were removed meanwhile are dropped here."""
        now = self._now()
        while self._schedule:
            due_at, _, name = self._schedule[0]
            if name in self.tasks and due_at > now:
                break
            self._due.append(heapq.heappop(self._schedule)[2])
        while self._due and self._due[0] not in self.tasks:
            self._due.popleft()
        if self._due:
            return 0
        return self._schedule[0][0] - now if self._schedule else None

    async def aclose(self) -> None:
        self.pause()
        for attempt in self.in_flight:
            attempt.cancel()
        await asyncio.gather(*self.in_flight, return_exceptions=True)

    async def deliver(self, task: tasks_v2.Task) -> Delivery:
        """Send a task's request once, whether or not the queue still holds the task."""
        fields = tasks_v2.Task.pb(task)  # much quicker to read than its wrapper
        request = fields.http_request
        retries = {"X-CloudTasks-TaskRetryCount": str(fields.response_count)}
        deadline = fields.dispatch_deadline.ToNanoseconds() / 1e9
        try:
            async with asyncio.timeout(deadline or 600 / self.wiring.speed):
                response = await self.front.request(
                    tasks_v2.HttpMethod(request.http_method or tasks_v2.HttpMethod.POST).name,
                    request.url,
                    request.oidc_token.service_account_email,
                    request.oidc_token.audience or request.url,
                    {**request.headers, **retries},
                    request.body,
                )
        except TimeoutError:
            response = httpx.Response(504)
        outcome = response.json()["outcome"] if response.content.startswith(b'{"outcome"') else None
        self.deliveries.append(Delivery(task=task, status=response.status_code, outcome=outcome))
        return self.deliveries[-1]

    def _now(self) -> float:
        return time.monotonic() + self._skipped

    def _run_in(self, seconds: float, name: str) -> None:
        heapq.heappush(self._schedule, (self._now() + seconds, next(self._order), name))
        self._dispatch()

    def _dispatch(self) -> None:
        if self._timer:
            self._timer.cancel()
        while not self.paused and len(self.in_flight) < self.wiring.max_concurrent_dispatches:
            if (wait := self.next_due_in()) is None:
                return
            if (wait := wait or self._wait_for_the_ramp()) > 0:
                self._timer = asyncio.get_running_loop().call_later(wait, self._dispatch)
                return
            if self.faults.shuffled:
                self._due.rotate(self.faults.dice.randrange(len(self._due)))
            if (task := self.tasks.get(self._due.popleft())) is None:
                continue
            attempt = asyncio.create_task(self._attempt(task))
            self.in_flight.add(attempt)
            attempt.add_done_callback(self._attempt_ended)

    def _wait_for_the_ramp(self) -> float:
        now = self._now()
        if not self.in_flight and now > self._last_busy + IDLE_AFTER_SECONDS / self.wiring.speed:
            self._ramp_began = now
        share = len(self.in_flight) / self.wiring.max_concurrent_dispatches
        return round(self._ramp_began + share * self.faults.ramp_seconds - now, 3)

    def _attempt_ended(self, attempt: asyncio.Task[None]) -> None:
        self._last_busy = self._now()
        self.in_flight.discard(attempt)
        self._dispatch()

    async def _attempt(self, task: tasks_v2.Task) -> None:
        fields = tasks_v2.Task.pb(task)
        fields.dispatch_count += 1
        if self.faults.strikes(self.faults.duplicates):
            delivery, _ = await asyncio.gather(self.deliver(task), self.deliver(task))
        else:
            delivery = await self.deliver(task)
        succeeded = 200 <= delivery.status < 300
        code = StatusCode.OK if succeeded else _CODES.get(delivery.status, StatusCode.UNKNOWN)
        fields.response_count += 1
        fields.last_attempt.response_status.code = code.value[0]

        if succeeded or fields.dispatch_count >= self.wiring.max_attempts:
            self._log(task, code, retry_in=None)
            self.remove(fields.name)
            if not succeeded:
                self.on_dead_letter(delivery)
        else:
            wait = self.wiring.backoff(fields.dispatch_count)
            self._log(task, code, retry_in=wait)
            self._run_in(wait, fields.name)

    def _log(self, task: tasks_v2.Task, code: StatusCode, retry_in: float | None) -> None:
        _, _, _, location, _, queue_id, *_ = task.name.split("/")
        request = tasks_v2.Task.pb(task).http_request
        attempt = {
            "status": code.name,
            "dispatchCount": str(task.dispatch_count),
            "maxAttempts": 0,
            "targetAddress": f"{tasks_v2.HttpMethod(request.http_method).name} {request.url}",
        }
        if retry_in is not None:
            retry_at = time.gmtime(time.time() + retry_in)
            attempt["retryTime"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", retry_at)
        labels = {"location": location, "queue_id": queue_id}
        self.log.append(
            {
                "resource": {"type": "cloud_tasks_queue", "labels": labels},
                "jsonPayload": {"task": task.name, "attemptResponseLog": attempt},
            }
        )
