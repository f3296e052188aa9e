"""The part of a plan that belongs to site-sync, without secrets, for other tools to read."""

from collections.abc import Iterator
from typing import Any

from site_sync_policy import cloud_run, iam
from site_sync_policy.plan import NUMBERS, PREFIX, TEXTS, Instance, Plan
from site_sync_policy.resource import UNKNOWN, Resource
from site_sync_policy.rules.grants import TRIGGERS
from site_sync_policy.rules.queue import doomed_queues

# Only what a rule or a scenario reads is copied, so no other argument can carry a secret out.
KEPT = {
    *("name", "project", "location", "email", "triggers_replace"),
    *("template", "spec", "metadata", "annotations", "containers", "env", "uid", "urls"),
    *("timeout", "timeout_seconds", "service_account", "service_account_name"),
    *("scaling", "scaling_mode", "max_instance_count", "manual_instance_count"),
    *("max_instance_request_concurrency", "container_concurrency"),
    *("ingress", "custom_audiences", "default_uri_disabled", "invoker_iam_disabled"),
    *cloud_run.ANNOTATIONS,
    *("rate_limits", "max_concurrent_dispatches", "stackdriver_logging_config", "sampling_ratio"),
    *("retry_config", "max_attempts", "max_retry_duration"),
    *("min_backoff", "max_backoff", "max_doublings"),
    *("schedule", "attempt_deadline", "http_target", "http_method", "uri"),
    *("oidc_token", "audience", "service_account_email"),
    *("destination", "disabled", "filter", "writer_identity", "topic", "subscription"),
    *("expiration_policy", "ttl", "message_retention_duration"),
    *("role", "member", "members", "policy_data", "condition", "title"),
    *("service", "service_account_id"),
}
SETTINGS = {PREFIX + name for name in (*TEXTS, *NUMBERS)}


def belonging(plan: Plan) -> list[Resource]:
    """The resources that bear on any instance's verdict."""
    found = (resource for instance in plan.instances for resource in _belonging(instance))
    return list(dict.fromkeys(filter(None, found)))


def audited(plan: Plan) -> list[Resource]:
    """The same, less each `_binding` or `_policy` that keeps the module's grants."""
    offending = {r for i in plan.instances if i.known for r in _offending_grants(i)}
    return [r for r in belonging(plan) if r in offending or not iam.is_authoritative(r)]


def _offending_grants(instance: Instance) -> list[Resource]:
    risky = [resource for resource, _, _ in [*iam.too_wide(instance), *iam.public(instance)]]
    return risky + [resource for resource, _ in iam.erasers(instance)]


def _belonging(instance: Instance) -> Iterator[Resource | None]:
    yield from (instance.contract, instance.queue, instance.job)
    yield from (instance.sink, instance.topic, instance.subscription)
    if not instance.known:
        return
    for caller, trigger in TRIGGERS.items():
        yield instance.own("google_service_account", caller)
        yield instance.own("terraform_data", trigger)
    for service in cloud_run.services(instance):
        yield service.resource
        yield from iam.openers(instance, service.told["name"])
    for grant in iam.needed(instance):
        yield from iam.givers(instance, grant)
    yield from _offending_grants(instance)
    yield from iam.keys(instance)
    yield from doomed_queues(instance)


def as_plan(resources: dict[str, Resource], terraform_version: str) -> dict[str, Any]:
    """Plan JSON that holds these resources, at these addresses."""
    planned, changes = [], []
    for address, resource in resources.items():
        values = _kept(resource.values)
        if resource.type == "terraform_data" and resource.name == "contract":
            values = {"input": resource.get("input")}
        # A scenario can then forbid a type outright; a filter that finds none would be a skip.
        values["resource_type"] = resource.type
        entry = {
            "address": address,
            "module_address": resource.module,
            "mode": "managed" if resource.managed else "data",
            "type": resource.type,
            "name": resource.name,
        }
        change = {"actions": resource.actions, "before": None, "after": None}
        if resource.leaves:
            change["before"] = values
        else:
            change |= {"after": values, "after_unknown": _unknowns(values)}
            planned.append(entry | {"values": values})
        changes.append(entry | {"change": change})
    return {
        "format_version": "1.2",
        "terraform_version": terraform_version,
        "planned_values": {"root_module": {"resources": planned}},
        "resource_changes": changes,
        "configuration": {"root_module": {}},
    }


def _kept(value: Any) -> Any:
    if isinstance(value, list):
        return [_kept(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {k: _env(v) if k == "env" else _kept(v) for k, v in value.items() if k in KEPT}


def _env(env: Any) -> list[dict[str, Any]]:
    return [
        {
            "name": variable["name"],
            "value": variable.get("value") if variable["name"] in SETTINGS else None,
            "value_source": [{}] if cloud_run.from_secret(variable) else [],
        }
        for variable in cloud_run.handler_variables(env)
    ]


def _unknowns(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mark for key, inner in value.items() if (mark := _unknowns(inner))}
    if isinstance(value, list):
        marks = [_unknowns(item) for item in value]
        return marks if any(marks) else False
    return value is UNKNOWN
