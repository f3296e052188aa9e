"""Has terraform-compliance run the features, and confirms that it ran every scenario."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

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
    for resource in excerpt.audited(plan):
        clash = f" in {resource.source}" if resource.address in resources else ""
        resources[resource.address + clash] = resource
    source = plan.instances[0].contract.source
    version = next(d.terraform_version for d in plan.documents if d.source == source)
    (scratch / "plan.json").write_text(json.dumps(excerpt.as_plan(resources, version)))

    report, log = external.run(
        "terraform_compliance.main",
        [f"--features={FEATURES}", "--planfile=plan.json", "--no-ansi", "--cucumber-json=out.json"],
        scratch / "out.json",
    )
    if "Unsupported terraform version" in log:
        raise ToolError(
            f"terraform-compliance does not support version {version}, which made {source}; "
            "a newer release of it may."
        )
    statuses = {
        scenario["name"]: {step["result"]["status"] for step in scenario["steps"]}
        for feature in report
        for scenario in feature["elements"]
    }
    found = list(_logged(log))
    for title in scenarios():
        if statuses.get(title) != {"passed"} and not any(b.scenario == title for b in found):
            raise ToolError(f'terraform-compliance did not run the scenario "{title}".')
    return found


def _logged(log: str) -> Iterator[Breach]:
    """Its report says only that a step failed; its log says on what."""
    title = ""
    for line in log.splitlines():
        label, _, text = line.strip().partition(": ")
        if label == "Scenario":
            title = text
        elif label == "Failure" and text:
            yield Breach(title, text)
