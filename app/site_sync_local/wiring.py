"""The settings that the stand-in runs with: a plan's, or the module's defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from site_sync.settings import Settings
from site_sync_policy.plan import Instance, PlanError
from site_sync_policy.rules.queue import backoff

_URL = "https://api-123456789012.us-central1.run.app"
_TASK_ACCOUNT = "site-sync-task@local-project.iam.gserviceaccount.com"
_SCHEDULER_ACCOUNT = "site-sync-scheduler@local-project.iam.gserviceaccount.com"
_ENV = {
    "SITE_SYNC_QUEUE": "projects/local-project/locations/us-central1/queues/site-sync",
    "SITE_SYNC_TASK_URL": _URL,
    "SITE_SYNC_SWEEP_URL": _URL,
    "SITE_SYNC_TASK_SERVICE_ACCOUNT": _TASK_ACCOUNT,
    "SITE_SYNC_TASK_ALLOWED_SAS": _TASK_ACCOUNT,
    "SITE_SYNC_SWEEP_ALLOWED_SAS": _SCHEDULER_ACCOUNT,
    "SITE_SYNC_BUDGET_SECONDS": "500",
    "SITE_SYNC_CLEANUP_SECONDS": "10",
    "SITE_SYNC_REQUEST_TIMEOUT_SECONDS": "540",
    "SITE_SYNC_DISPATCH_DEADLINE_SECONDS": "570",
    "SITE_SYNC_SLOTS": "3",
    "SITE_SYNC_SWEEP_INTERVAL_SECONDS": "3600",
    "SITE_SYNC_STUCK_AFTER_SECONDS": "7200",
    "SITE_SYNC_MAX_OUTSTANDING": "1000",
}


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """The defaults are the module's, for a service with a 540 s timeout and three instances."""

    env: Mapping[str, str] = field(default_factory=_ENV.copy)
    max_concurrent_dispatches: int = 9
    max_attempts: int = 7
    min_backoff: float = 30
    max_backoff: float = 600
    max_doublings: int = 4
    job_uri: str = f"{_URL}/internal/sites-sweep"
    job_account: str = _SCHEDULER_ACCOUNT
    job_audience: str = _URL
    job_retry_after: float = 30
    job_paused: bool = False
    worker_concurrency: int | None = None
    speed: float = 1

    @classmethod
    def from_plan(cls, instance: Instance) -> Self:
        if not instance.known or instance.queue is None or instance.job is None:
            raise PlanError(f"{instance.address} is incomplete. Run `site-sync check` on the plan.")
        queue, job = instance.queue.values, instance.job.values
        retry, target = queue["retry_config"][0], job["http_target"][0]
        return cls(
            env=instance.env,
            max_concurrent_dispatches=queue["rate_limits"][0]["max_concurrent_dispatches"],
            max_attempts=retry["max_attempts"],
            min_backoff=float(retry["min_backoff"].removesuffix("s")),
            max_backoff=float(retry["max_backoff"].removesuffix("s")),
            max_doublings=retry["max_doublings"],
            job_uri=target["uri"],
            job_account=target["oidc_token"][0]["service_account_email"],
            job_audience=target["oidc_token"][0]["audience"],
            job_retry_after=float(job["retry_config"][0]["min_backoff_duration"].removesuffix("s")),
            job_paused=job["paused"],
            worker_concurrency=instance.worker["concurrency"] if instance.worker else None,
        )

    def setting(self, name: str) -> str:
        return self.env[f"SITE_SYNC_{name.upper()}"]

    def with_settings(self, **settings: object) -> Self:
        """A copy with some of the handler's settings changed, as in `budget_seconds=1`."""
        if unknown := settings.keys() - Settings.model_fields.keys():
            names = ", ".join(name.removeprefix("SITE_SYNC_").lower() for name in _ENV)
            raise TypeError(f"There is no setting {unknown.pop()}. Choose from: {names}.")
        changed = {f"SITE_SYNC_{name.upper()}": str(value) for name, value in settings.items()}
        return replace(self, env={**self.env, **changed})

    def scaled(self, speed: float) -> Self:
        """A copy in which every duration is `speed` times shorter."""
        return replace(
            self,
            env={
                name: str(float(value) / speed) if name.endswith("_SECONDS") else value
                for name, value in self.env.items()
            },
            min_backoff=self.min_backoff / speed,
            max_backoff=self.max_backoff / speed,
            job_retry_after=self.job_retry_after / speed,
            speed=self.speed * speed,
        )

    def backoff(self, retry: int) -> float:
        return backoff(retry, self.min_backoff, self.max_backoff, self.max_doublings)
