"""Loads the three JSON forms that Terraform writes: a plan, a shown state and a state file."""

import json
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from site_sync_policy.resource import UNKNOWN, Resource

Json = dict[str, Any]

SHOW = "Save it with `terraform show -json PLANFILE > plan.json`."
INDEX = re.compile(r'\[(?:\d+|"(?:[^"\\]|\\.)*")\]')


class PlanError(Exception):
    """The input cannot be judged; the text says why, in one line."""


@dataclass(frozen=True, kw_only=True)
class Document:
    """One input file."""

    source: str
    terraform_version: str
    resources: list[Resource]


def load(path: str) -> Document:
    """Load a file, or standard input for `-`."""
    source = "standard input" if path == "-" else path
    try:
        content = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise PlanError(f"{source} cannot be read: {error.strerror}.") from None
    body = _parse(source, content)
    try:
        return Document(
            source=source,
            terraform_version=str(body["terraform_version"]),
            resources=_resources(source, body),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        raise PlanError(f"{source} is JSON, but not a Terraform plan or state. {SHOW}") from None


def _parse(source: str, content: bytes) -> Any:
    if not content.strip():
        raise PlanError(f"{source} is empty. Did the command that wrote it fail? {SHOW}")
    if content.startswith(b"PK\x03\x04"):
        raise PlanError(f"{source} is a binary plan, not JSON. {SHOW}")
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        text = error.doc.strip()
        if text.startswith('{"@level"'):
            problem = "is the log of `terraform plan -json`, not the plan"
        elif text.startswith("{") and error.msg != "Extra data":
            problem = f"is cut short or damaged at line {error.lineno}, column {error.colno}"
        else:
            problem = f"holds text that is not JSON at line {error.lineno}, column {error.colno}"
    except (ValueError, RecursionError):
        problem = "is not JSON text"
    raise PlanError(f"{source} {problem}. {SHOW}")


def _resources(source: str, body: Json) -> list[Resource]:
    if "format_version" not in body:
        if body["version"] != 4:
            raise PlanError(
                f"{source} is a state file of version {body['version']}, but only 4 is supported. "
                "Save it with `terraform show -json > state.json`."
            )
        return list(_stored(source, body))
    if body["format_version"].partition(".")[0] not in ("0", "1"):
        raise PlanError(
            f"{source} has format version {body['format_version']}, but only 1.x is supported. "
            "Upgrade site-sync."
        )
    if body.get("errored"):
        raise PlanError(f"{source} is a plan that failed part way. Fix its errors and plan again.")

    # Only the prior state holds data sources, and what a targeted plan leaves alone.
    state = body.get("prior_state", body).get("values", {}).get("root_module", {})
    resources = [*_shown(source, state), *_planned(source, body)]
    return list({resource.address: resource for resource in resources}.values())


def _resource(source: str, module: str, entry: Json, **rest: Any) -> Resource:
    return Resource(
        source=source,
        module=module,
        address=entry["address"],
        type=entry["type"],
        name=entry["name"],
        managed=entry["mode"] == "managed",
        **rest,
    )


def _planned(source: str, body: Json) -> Iterator[Resource]:
    configured = dict(_configured(body.get("configuration", {}).get("root_module", {})))
    for entry in body.get("resource_changes", []):
        if "deposed" in entry:
            continue
        change = entry["change"]
        values = _marked(change.get("after"), change.get("after_unknown"))
        yield _resource(
            source,
            entry.get("module_address", ""),
            entry,
            values=dict(values or change.get("before") or {}),
            actions=tuple(change["actions"]),
            expressions=configured.get(INDEX.sub("", entry["address"]), {}),
        )


def _marked(value: Any, unknown: Any) -> Any:
    """A plan keeps its unknowns in a second tree of the same shape; this joins the two."""
    if not unknown:
        return value
    if isinstance(unknown, dict):
        known = value or {}
        return known | {key: _marked(known.get(key), mark) for key, mark in unknown.items()}
    if isinstance(unknown, list):
        return [_marked(item, mark) for item, mark in zip(value, unknown, strict=True)]
    return UNKNOWN


def _configured(module: Json, prefix: str = "") -> Iterator[tuple[str, Json]]:
    for entry in module.get("resources", []):
        yield prefix + entry["address"], entry.get("expressions", {})
    for name, call in module.get("module_calls", {}).items():
        yield from _configured(call.get("module", {}), f"{prefix}module.{name}.")


def _shown(source: str, module: Json) -> Iterator[Resource]:
    for entry in module.get("resources", []):
        if "deposed_key" not in entry:
            values = dict(entry.get("values") or {})
            yield _resource(source, module.get("address", ""), entry, values=values)
    for child in module.get("child_modules", []):
        yield from _shown(source, child)


def _stored(source: str, body: Json) -> Iterator[Resource]:
    for entry in body["resources"]:
        module = entry.get("module", "")
        mode = "data" if entry["mode"] == "data" else ""
        address = ".".join(filter(None, [module, mode, entry["type"], entry["name"]]))
        for stored in entry["instances"]:
            if "deposed" in stored:
                continue
            values = dict(stored["attributes"])
            if entry["type"] == "terraform_data":  # its untyped values are stored with their type
                values = {k: v["value"] if isinstance(v, dict) else v for k, v in values.items()}
            key = stored.get("index_key")
            index = "" if key is None else json.dumps([key], ensure_ascii=False)
            yield _resource(source, module, entry | {"address": address + index}, values=values)
