"""Rules that hold the host's own Cloud Run services to what the module was told."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from site_sync_policy import iam
from site_sync_policy.cloud_run import Service, from_secret, in_place, namesakes, services
from site_sync_policy.plan import PREFIX, Instance
from site_sync_policy.rules.rule import Mismatch, equal, is_number, rule, show


@rule(
    promise="The service, and the worker if there is one, are in the files",
    consequence="Nothing about it was checked, and if it does not exist every call gets a 404.",
    fix="Correct its name, project or region; if another root has it, add that plan or state.",
)
def service_present(instance: Instance) -> Iterator[Mismatch]:
    for role, told in instance.roles.items():
        if not any(service.role == role for service in services(instance)):
            regions = {
                str(other.get("location"))
                for other in namesakes(instance, told["name"])
                if in_place(other, instance.project)
            }
            yield Mismatch(
                instance.contract.address,
                f"The {role} {show(told['name'])} of {instance.project}",
                f"only in {', '.join(sorted(regions))}" if regions else "in none of the files",
                f"a Cloud Run service in {instance.region}",
            )


@rule(
    promise="Each service's timeout is what the module was told",
    consequence="Cloud Run cuts long syncs short, or lets them outlive their lease.",
    fix="Set the timeout from the module's `timeout_seconds` output; the default is 300 s.",
)
def service_timeout(instance: Instance) -> Iterator[Mismatch]:
    for s in services(instance):
        yield from equal(s.address, "The timeout", s.timeout, s.told["timeout_seconds"], "s")


@rule(
    promise="Each service runs as the account that the module was told",
    consequence="The grants belong to another account, so every enqueue is denied.",
    fix="Set the template's account from the module's `service_account` output.",
)
def service_account(instance: Instance) -> Iterator[Mismatch]:
    for s in services(instance):
        yield from equal(s.address, "The account", s.account, s.told["service_account"])


@rule(
    promise="Each service's instance limit is what the module was told",
    consequence="The queue sends more syncs than there are slots, or the database is overrun.",
    fix="Set the template's `max_instance_count` from the module's `max_instances` output.",
)
def instance_limit(instance: Instance) -> Iterator[Mismatch]:
    for s in services(instance):
        yield from equal(s.address, "The instance limit", s.instance_limit, s.told["max_instances"])


@rule(
    promise="A worker takes one request for each slot, and a shared service no fewer",
    consequence="Syncs crowd one instance and are deferred, or Cloud Run turns them away with 429.",
    fix="Set a worker's request concurrency from its `concurrency` output; raise a service's.",
)
def request_concurrency(instance: Instance) -> Iterator[Mismatch]:
    subject, slots = "The request concurrency", instance.number("SLOTS")
    for s in services(instance):
        if s.role == "worker":
            yield from equal(s.address, subject, s.concurrency, slots)
        elif not instance.worker and is_number(s.concurrency) and 0 < s.concurrency < slots:
            expected = f"at least the {show(slots)} slots"
            yield Mismatch(s.address, subject, show(s.concurrency), expected)


@rule(
    promise="Each service's `SITE_SYNC_*` variables equal the module's `env`",
    consequence="The handler refuses to start, or runs on limits and callers that nothing checked.",
    fix='Set them with one `dynamic "env"` over the module\'s `env`, and add none of your own.',
)
def env_matches(instance: Instance) -> Iterator[Mismatch]:
    for service in services(instance):
        if not service.handler_envs:
            found, expected = "on no container, or unknown until the apply", "on the handler's"
            yield Mismatch(service.address, "The module's env", found, expected)
        for variables in service.handler_envs:
            yield from _differences(service.address, variables, instance.env)


def _differences(
    address: str, variables: list[dict[str, Any]], env: dict[str, str]
) -> Iterator[Mismatch]:
    counts = Counter(variable["name"] for variable in variables)
    if missing := sorted(env.keys() - counts.keys()):
        expected = show(env[missing[0]]) if len(missing) == 1 else "set as in the module's env"
        yield Mismatch(address, _each_of(missing), "missing", expected)
    if extra := sorted(counts.keys() - env.keys()):  # their values may be anything, secrets too
        yield Mismatch(address, _each_of(extra), "set", f"left out: {PREFIX}* is the module's")
    for name in sorted(counts.keys() & env.keys()):
        if counts[name] > 1:
            yield Mismatch(address, name, f"set {counts[name]} times", f"{show(env[name])} once")
    for variable in variables:
        if (name := variable["name"]) not in env:
            continue
        if from_secret(variable):
            yield Mismatch(address, name, "read from a secret", show(env[name]))
        else:
            yield from equal(address, name, variable.get("value"), env[name])


def _each_of(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"Each of {', '.join(names)}"


@rule(
    promise="Each service answers at its URL, and accepts that URL as a token's audience",
    consequence="Cloud Run answers 404 or 401 before the handler sees the call.",
    fix="Correct `project_number` or `url`; put a domain of your own in `custom_audiences`.",
)
def service_url(instance: Instance) -> Iterator[Mismatch]:
    address = instance.contract.address
    for name, told in {"SWEEP_URL": instance.service, "TASK_URL": instance.sync_service}.items():
        yield from equal(address, PREFIX + name, instance.setting(name), told["url"])
    for service in services(instance):
        on_run_app = service.told["url"].endswith(".run.app")
        yield from (_run_app_url if on_run_app else _custom_url)(instance, service)


def _run_app_url(instance: Instance, service: Service) -> Iterator[Mismatch]:
    name, url = service.told["name"], service.told["url"]
    if service.default_url_disabled:
        yield Mismatch(service.address, "The run.app URL", "disabled", f"enabled, to serve {url}")
    elif service.urls and url not in service.urls:
        yield Mismatch(service.address, "The URL", show(url), f"one of {show(service.urls)}")
    elif not re.fullmatch(rf"https://{name}-(\d+\.{instance.region}|\w+-\w+\.a)\.run\.app", url):
        expected = f"one of {name} in {instance.region}"
        yield Mismatch(service.address, "The URL", show(url), expected)


def _custom_url(instance: Instance, service: Service) -> Iterator[Mismatch]:
    url = service.told["url"]
    if service.internal_only:
        yield Mismatch(service.address, "Ingress", "internal only", f"open to calls to {url}")
    is_public = service.invoker_check_disabled or iam.openers(instance, service.told["name"])
    if not is_public and url not in service.audiences:
        found = show(service.audiences)
        yield Mismatch(service.address, "custom_audiences", found, f"a list with {show(url)}")


RULES = [
    service_present,
    service_timeout,
    service_account,
    instance_limit,
    request_concurrency,
    env_matches,
    service_url,
]
