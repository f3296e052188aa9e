"""Has checkov run the rules, and confirms that it ran them all."""

import json
from pathlib import Path

from site_sync_policy import excerpt, external
from site_sync_policy.external import ToolError
from site_sync_policy.plan import Instance, Plan
from site_sync_policy.rules import RULES, Finding

CHECKS = Path(__file__).with_name("checkov_checks")


def confirm(plan: Plan, verdicts: dict[Instance, dict[str, list[Finding]]], scratch: Path) -> None:
    """Raise ToolError unless checkov comes to the same verdict on every rule and instance."""
    belonging = excerpt.belonging(plan)
    files = {}
    for number, document in enumerate(plan.documents, 1):
        if resources := {r.address: r for r in belonging if r.source == document.source}:
            files[document.source] = name = f"plan-{number}.json"
            body = excerpt.as_plan(resources, document.terraform_version)
            (scratch / name).write_text(json.dumps(body))

    report, _ = external.run(
        "checkov.main",
        [
            *(f"--file={name}" for name in files.values()),
            "--framework=terraform_plan",
            f"--external-checks-dir={CHECKS}",
            f"--check={','.join(rule.checkov_id for rule in RULES)}",
            "--skip-download",
            "--compact",
            "--output=json",
            "--output-file-path=.",
        ],
        scratch / "results_json.json",
    )
    outcomes = {
        (Path(record["file_path"]).name, record["resource"], record["check_id"]): outcome
        for outcome in ("passed", "failed")
        for record in report.get("results", {}).get(f"{outcome}_checks", [])
    }
    for instance, verdict in verdicts.items():
        contract = instance.contract
        for rule in (rule for rule in RULES if rule.id in verdict):
            outcome = outcomes.get((files[contract.source], contract.address, rule.checkov_id))
            if outcome != ("failed" if verdict[rule.id] else "passed"):
                what = f"wrongly {outcome}" if outcome else "did not run"
                raise ToolError(f"checkov {what} {rule.checkov_id} on {contract.address}.")
