"""Has terraform-compliance run the features, and confirms that it ran every scenario."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from site_sync_policy import excerpt, external
from site_sync_policy.external import ToolError
from site_sync_policy.plan import Plan
from site_sync_policy.resource import Resource

FEATURES = Path(__file__).with_name("features")


@dataclass(frozen=True)
class Breach:
    """A scenario that failed, in terraform-compliance's own words."""

    scenario: str
    message: str


def scenarios() -> list[str]:
    """The title of every scenario."""
    text = "\n".join(path.read_text("utf-8") for path in sorted(FEATURES.glob("*.feature")))
    return re.findall(r"^\s*Scenario: (.+)$", text, re.MULTILINE)


def breaches(plan: Plan, scratch: Path) -> list[Breach]:
    """Run every scenario on what belongs to site-sync; raise ToolError if one did not run."""
    resources: dict[str, Resource] = {}
    for resource in excerpt.belonging(plan):
        clash = f" in {resource.source}" if resource.address in resources else ""
        resources[resource.address + clash] = resource
    source = plan.instances[0].contract.source
    version = next(d.terraform_version for d in plan.documents if d.source == source)
    (scratch / "plan.json").write_text(json.dumps(excerpt.as_plan(resources, version)))

    report = external.run(
        "terraform_compliance.main",
        [f"--features={FEATURES}", "--planfile=plan.json", "--no-ansi", "--cucumber-json=out.json"],
        scratch / "out.json",
    )
    steps = {s["name"]: s["steps"] for feature in report for s in feature["elements"]}
    return [breach for title in scenarios() for breach in _breaches(title, steps.get(title, []))]


def _breaches(title: str, steps: list[dict[str, Any]]) -> list[Breach]:
    results = [step["result"] for step in steps]
    failures = [str(r.get("error_message")) for r in results if r["status"] == "failed"]
    if not failures and {result["status"] for result in results} != {"passed"}:
        raise ToolError(f'terraform-compliance did not run the scenario "{title}".')
    return [Breach(title, " ".join(text.removeprefix("Failure:").split())) for text in failures]
