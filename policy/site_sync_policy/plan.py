"""Finds the site-sync instances in a set of plans and states."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from site_sync_policy.document import Document, PlanError, load
from site_sync_policy.resource import Resource, has_unknown, seconds

__all__ = ["Instance", "Plan", "PlanError", "read"]

PREFIX = "SITE_SYNC_"
CONTRACT_VERSION = 1
TEXTS = (
    "QUEUE",
    "TASK_URL",
    "SWEEP_URL",
    "TASK_SERVICE_ACCOUNT",
    "TASK_ALLOWED_SAS",
    "SWEEP_ALLOWED_SAS",
)
NUMBERS = (
    "BUDGET_SECONDS",
    "CLEANUP_SECONDS",
    "REQUEST_TIMEOUT_SECONDS",
    "DISPATCH_DEADLINE_SECONDS",
    "SLOTS",
    "SWEEP_INTERVAL_SECONDS",
    "STUCK_AFTER_SECONDS",
    "MAX_OUTSTANDING",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Instance:
    """One use of the site-sync module, known by the contract that it plans."""

    contract: Resource
    plan: "Plan" = field(repr=False)

    @property
    def address(self) -> str:
        """The module's address."""
        return self.contract.module

    @property
    def known(self) -> bool:
        """Whether the whole contract is known before the apply."""
        return not has_unknown(self.contract.get("input"))

    @property
    def env(self) -> dict[str, str]:
        """The module's `env` output."""
        return dict(self.contract.get("input", "env"))

    @property
    def service(self) -> dict[str, Any]:
        """What the module was told of the service."""
        return dict(self.contract.get("input", "service"))

    @property
    def worker(self) -> dict[str, Any] | None:
        """What the module was told of the worker, if there is one."""
        worker = self.contract.get("input", "worker")
        return dict(worker) if worker else None

    @property
    def sync_service(self) -> dict[str, Any]:
        """Whichever of the two runs the syncs."""
        return self.worker or self.service

    @property
    def roles(self) -> dict[str, dict[str, Any]]:
        """`service`, and `worker` if there is one."""
        return {"service": self.service} | ({"worker": self.worker} if self.worker else {})

    @cached_property
    def project(self) -> str:
        return self.setting("QUEUE").split("/")[1]

    @cached_property
    def region(self) -> str:
        return self.setting("QUEUE").split("/")[3]

    @property
    def queue(self) -> Resource | None:
        return self.own("google_cloud_tasks_queue", "sites")

    @property
    def job(self) -> Resource | None:
        return self.own("google_cloud_scheduler_job", "sweep")

    @property
    def sink(self) -> Resource | None:
        return self.own("google_logging_project_sink", "dead_letters")

    @property
    def topic(self) -> Resource | None:
        return self.own("google_pubsub_topic", "dead_letters")

    @property
    def subscription(self) -> Resource | None:
        return self.own("google_pubsub_subscription", "dead_letters")

    def setting(self, name: str) -> str:
        """An entry of `env`, named without its prefix."""
        return self.env[PREFIX + name]

    def number(self, name: str) -> float:
        """A numeric entry of `env`, named without its prefix."""
        return float(self.setting(name))

    def own(self, kind: str, name: str) -> Resource | None:
        """One of the module's own resources."""
        address = ".".join(filter(None, [self.address, kind, name]))
        return self.plan.by_address.get((self.contract.source, address))


@dataclass(frozen=True, eq=False)
class Plan:
    """Everything in the given files, taken together."""

    documents: list[Document]

    @cached_property
    def resources(self) -> list[Resource]:
        """Every resource, those that the plan removes included."""
        return [resource for document in self.documents for resource in document.resources]

    @cached_property
    def destroyed(self) -> list[Resource]:
        """What the plan deletes or replaces."""
        return [resource for resource in self.resources if resource.destroyed]

    @cached_property
    def by_address(self) -> dict[tuple[str, str], Resource]:
        """What there is after the apply, by file and address."""
        return {(r.source, r.address): r for r in self.resources if not r.leaves}

    @cached_property
    def by_type(self) -> dict[str, list[Resource]]:
        """What there is after the apply, by type."""
        index = defaultdict(list)
        for resource in self.by_address.values():
            index[resource.type].append(resource)
        return dict(index)

    def of_type(self, *kinds: str) -> list[Resource]:
        return [resource for kind in kinds for resource in self.by_type.get(kind, [])]

    @cached_property
    def instances(self) -> list[Instance]:
        return [
            Instance(contract=resource, plan=self)
            for resource in self.of_type("terraform_data")
            if isinstance(contract := resource.get("input"), dict)
            and "site_sync_contract" in contract
        ]


def read(sources: Sequence[str]) -> Plan:
    """Read plans and states from paths, or from standard input for `-`."""
    plan = Plan([load(source) for source in dict.fromkeys(sources)])
    if not plan.instances:
        names = " or ".join(document.source for document in plan.documents)
        raise PlanError(
            f"There is no site-sync module in {names}, or the plan destroys it. "
            "Give a full plan of the root that calls the module."
        )
    first_seen: dict[str, str] = {}
    for instance in plan.instances:
        _require_readable(instance)
        if instance.known:
            queue, source = instance.setting("QUEUE"), instance.contract.source
            if first_seen.setdefault(queue, source) != source:
                raise PlanError(
                    f"{first_seen[queue]} and {source} both hold the queue {queue}. "
                    "Give one file for each root, and each instance its own name."
                )
    return plan


def _require_readable(instance: Instance) -> None:
    contract = instance.contract
    env = contract.get("input", "env")
    readable = contract.get("input", "site_sync_contract") == CONTRACT_VERSION and (
        not instance.known
        or (
            isinstance(env, dict)
            and isinstance(contract.get("input", "service"), dict)
            and all(isinstance(env.get(PREFIX + name), str) for name in TEXTS)
            and all(seconds(env.get(PREFIX + name)) is not None for name in NUMBERS)
        )
    )
    if not readable:
        raise PlanError(
            f"{contract.address} in {contract.source} is not a contract that this version reads. "
            "Use the module and the site-sync command of the same release."
        )
