"""The host's Cloud Run services, read the same way from the v1 and the v2 resource."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from site_sync_policy.plan import PREFIX, Instance
from site_sync_policy.resource import UNKNOWN, Resource, seconds, short_name

V1, V2 = "google_cloud_run_service", "google_cloud_run_v2_service"

REVISION_LIMIT = "autoscaling.knative.dev/maxScale"
SERVICE_LIMIT = "run.googleapis.com/maxScale"
AUDIENCES = "run.googleapis.com/custom-audiences"
INGRESS = "run.googleapis.com/ingress"
NO_DEFAULT_URL = "run.googleapis.com/default-url-disabled"
NO_INVOKER_CHECK = "run.googleapis.com/invoker-iam-disabled"
ANNOTATIONS = (REVISION_LIMIT, SERVICE_LIMIT, AUDIENCES, INGRESS, NO_DEFAULT_URL, NO_INVOKER_CHECK)


@dataclass(frozen=True, kw_only=True)
class Service:
    """A service beside what the module was `told` of it. Any setting may be None or UNKNOWN."""

    resource: Resource
    role: str
    told: dict[str, Any]

    @property
    def address(self) -> str:
        return self.resource.address

    @property
    def uid(self) -> Any:
        return self._get(["uid"], ["metadata", "uid"])

    @property
    def timeout(self) -> Any:
        timeout = self._get(["template", "timeout"], ["template", "spec", "timeout_seconds"])
        return seconds(timeout) or timeout

    @property
    def account(self) -> Any:
        path = ["template", "spec", "service_account_name"]
        return self._get(["template", "service_account"], path)

    @property
    def concurrency(self) -> Any:
        path = ["template", "spec", "container_concurrency"]
        return self._get(["template", "max_instance_request_concurrency"], path)

    @property
    def instance_limit(self) -> Any:
        """The template's limit, or the service's where that is lower or alone."""
        if self.resource.get("scaling", "scaling_mode") == "MANUAL":
            return self.resource.get("scaling", "manual_instance_count")
        revision = self._get(
            ["template", "scaling", "max_instance_count"],
            ["template", "metadata", "annotations", REVISION_LIMIT],
        )
        service = self._setting(["scaling", "max_instance_count"], SERVICE_LIMIT)
        # A block that is left out plans as unknown, and the other limit then stands alone.
        if revision is UNKNOWN and self.resource.items("template", "scaling"):
            return UNKNOWN
        limits = [int(limit) for limit in (revision, service) if str(limit).isdecimal()]
        return min(filter(None, limits), default=revision or None)

    @property
    def internal_only(self) -> bool:
        return self._setting(["ingress"], INGRESS) in ("INGRESS_TRAFFIC_INTERNAL_ONLY", "internal")

    @property
    def default_url_disabled(self) -> bool:
        return self._setting(["default_uri_disabled"], NO_DEFAULT_URL) in (True, "true")

    @property
    def invoker_check_disabled(self) -> bool:
        return self._setting(["invoker_iam_disabled"], NO_INVOKER_CHECK) in (True, "true")

    @property
    def urls(self) -> list[str]:
        """The run.app URLs, once the service exists."""
        return self.resource.items("urls")

    @property
    def audiences(self) -> Any:
        audiences = self._setting(["custom_audiences"], AUDIENCES)
        try:
            return json.loads(audiences)
        except (TypeError, ValueError):
            return audiences or []

    @property
    def handler_envs(self) -> list[list[dict[str, Any]]]:
        """The SITE_SYNC_* variables of each container that has any."""
        spec = ["template", "spec"] if self.resource.type == V1 else ["template"]
        envs = [handler_variables(c.get("env")) for c in self.resource.items(*spec, "containers")]
        return [env for env in envs if env]

    def _get(self, v2: list[str], v1: list[str]) -> Any:
        return self.resource.get(*(v1 if self.resource.type == V1 else v2))

    def _setting(self, v2: list[str], annotation: str) -> Any:
        return self._get(v2, ["metadata", "annotations", annotation])


def handler_variables(env: Any) -> list[dict[str, Any]]:
    """The SITE_SYNC_* entries of a container's `env`, in any letter case."""
    entries = env if isinstance(env, list) else []
    return [entry for entry in entries if str(entry.get("name")).upper().startswith(PREFIX)]


def from_secret(variable: dict[str, Any]) -> bool:
    return bool(variable.get("value_source") or variable.get("value_from"))


def in_place(resource: Resource, project: str, region: str | None = None) -> bool:
    """Whether nothing puts a resource in another project or region; a number may be any project."""
    its_project, its_region = short_name(resource.get("project")), resource.get("location")
    return (its_project in (project, None, UNKNOWN) or its_project.isdecimal()) and (
        region is None or its_region in (region, None, UNKNOWN)
    )


def namesakes(instance: Instance, name: str) -> list[Resource]:
    """The services of that name, wherever they are."""
    return [r for r in instance.plan.of_type(V1, V2) if short_name(r.get("name")) == name]


@lru_cache(maxsize=1)
def services(instance: Instance) -> list[Service]:
    """An instance's service and worker, as far as the files hold them."""
    found = []
    for role, told in instance.roles.items():
        matches = [
            resource
            for resource in namesakes(instance, told["name"])
            if in_place(resource, instance.project, instance.region)
        ]
        # A data source shows what runs now, which counts only if nothing here manages it.
        for resource in [r for r in matches if r.managed] or matches:
            found.append(Service(resource=resource, role=role, told=told))
    return found
