"""The module's `env` output, parsed and checked."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AliasChoices, Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict

PREFIX = "SITE_SYNC_"
MAX_OUTSTANDING = 25_000

_LOOPBACK = r"(localhost|127(\.\d{1,3}){3}|\[::1\]):\d+"
_ACCOUNT = r"[^@\s,:]+@[^@\s,]+"
_URL = r"https?://[^/?#@\s]+"
_SHAPES = {
    "local_tasks_address": (_LOOPBACK, "a loopback host:port"),
    "local_certs_url": (rf"https?://{_LOOPBACK}(/\S*)?", "a loopback URL with a port"),
    "queue": (r"projects/[^/]+/locations/[^/]+/queues/[\w-]+", "the queue's full resource name"),
    "task_url": (_URL, "a URL with no path"),
    "sweep_url": (_URL, "a URL with no path"),
    "task_service_account": (_ACCOUNT, "one account's email"),
}

Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Accounts = Annotated[frozenset[str], NoDecode]


class SettingsError(ValueError):
    """Names every setting that is missing or inconsistent."""


class Settings(BaseSettings):
    """Nothing that Terraform supplies has a default, so no stale ceiling can be inherited."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, frozen=True, str_strip_whitespace=True)

    # A validator sees the fields above its own, which lets one pass report every fault.
    cloud_run: str | None = Field(
        None, validation_alias=AliasChoices("K_SERVICE", "CLOUD_RUN_JOB", "CLOUD_RUN_WORKER_POOL")
    )
    local_tasks_address: str | None = None
    local_certs_url: str | None = None
    queue: str
    task_url: str
    sweep_url: str
    task_service_account: str
    task_allowed_sas: Accounts
    sweep_allowed_sas: Accounts
    budget_seconds: Seconds
    cleanup_seconds: Seconds
    request_timeout_seconds: Seconds
    dispatch_deadline_seconds: Annotated[Seconds, Field(le=1800)]
    slots: Annotated[int, Field(ge=1)]
    sweep_interval_seconds: Seconds
    stuck_after_seconds: Seconds
    max_outstanding: Annotated[int, Field(ge=1, le=MAX_OUTSTANDING)]

    @classmethod
    def from_env(cls, env: Mapping[str, str] = os.environ) -> Self:
        source = EnvSettingsSource(cls)
        source.env_vars = {name.lower(): value for name, value in env.items() if value.strip()}
        try:
            return cls(**source())
        except ValidationError as invalid:
            faults = "\n".join(
                f"  {PREFIX}{str(fault['loc'][0]).upper()} "
                + (
                    "is not set"
                    if fault["type"] == "missing"
                    else f"is {fault['input']!r}: {fault['msg'].removeprefix('Value error, ')}"
                )
                for fault in invalid.errors()
            )
        raise SettingsError(f"Give this process the site-sync module's env output.\n{faults}")

    @classmethod
    def settings_customise_sources(cls, *_: Any, **sources: Any) -> tuple[Any, ...]:
        return (sources["init_settings"],)  # `from_env` chooses which environment is read

    @property
    def slot_wait_seconds(self) -> float:
        """How long a delivery can wait for a slot and still get its whole budget."""
        return self.request_timeout_seconds - self.budget_seconds - self.cleanup_seconds

    @field_validator(*_SHAPES)
    @classmethod
    def _well_formed(cls, value: str | None, info: ValidationInfo) -> str | None:
        if value is None:
            return None
        name, seen = str(info.field_name), info.data
        if name.startswith(("task_", "sweep_")):
            value = value.lower().rstrip("/")
        pattern, shape = _SHAPES[name]
        if not re.fullmatch(pattern, value):
            raise ValueError(f"must be {shape}")
        if name.startswith("local_"):
            if seen["cloud_run"]:
                raise ValueError("is for local runs, and must not be set on Cloud Run")
        elif value.startswith("http:") and not (
            seen.get("local_tasks_address") or seen.get("local_certs_url")
        ):
            raise ValueError("must be https outside a local run")
        return value

    @field_validator("task_allowed_sas", "sweep_allowed_sas", mode="before")
    @classmethod
    def _one_route_each(cls, value: str, info: ValidationInfo) -> frozenset[str]:
        accounts = frozenset(value.lower().replace(",", " ").split())
        if not accounts or not all(re.fullmatch(_ACCOUNT, account) for account in accounts):
            raise ValueError("must be account emails, separated by commas")
        signer = info.data.get("task_service_account")
        if info.field_name == "task_allowed_sas" and signer and signer not in accounts:
            raise ValueError(f"must include {signer}, whose token every task carries")
        if shared := accounts & info.data.get("task_allowed_sas", frozenset()):
            raise ValueError(f"must not include {min(shared)}, which may call the sync route")
        return accounts

    @field_validator("request_timeout_seconds")
    @classmethod
    def _holds_the_budget(cls, value: float, info: ValidationInfo) -> float:
        needed = info.data.get("budget_seconds", 0) + info.data.get("cleanup_seconds", 0)
        if value <= needed:
            raise ValueError(f"must be over BUDGET_SECONDS + CLEANUP_SECONDS ({needed:g})")
        return value

    @field_validator("dispatch_deadline_seconds")
    @classmethod
    def _outwaits_the_request(cls, value: float, info: ValidationInfo) -> float:
        if value < (timeout := info.data.get("request_timeout_seconds", 0)):
            raise ValueError(f"must be at least REQUEST_TIMEOUT_SECONDS ({timeout:g})")
        return value

    @field_validator("stuck_after_seconds")
    @classmethod
    def _spans_two_sweeps(cls, value: float, info: ValidationInfo) -> float:
        if value < (needed := 2 * info.data.get("sweep_interval_seconds", 0)):
            raise ValueError(f"must be at least twice SWEEP_INTERVAL_SECONDS ({needed:g})")
        return value
