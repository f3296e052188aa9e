"""Judges a plan with the rules and both tools, and words the result."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from site_sync_policy import checkov, compliance
from site_sync_policy.compliance import Breach
from site_sync_policy.external import ToolError
from site_sync_policy.plan import Plan
from site_sync_policy.rules import Finding, judge

STATUSES = ("holds", "violation", "unusable")


@dataclass(kw_only=True)
class Report:
    """What ran, what it found, and what could not be judged."""

    instances: list[str] = field(default_factory=list)
    ran: dict[str, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    breaches: list[Breach] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return 2 if self.errors else 1 if self.findings or self.breaches else 0

    def as_json(self) -> dict[str, Any]:
        return {"status": STATUSES[self.exit_code]} | asdict(self)

    def lines(self) -> Iterator[str]:
        """The findings, the breaches and a summary; not the errors."""
        for finding in self.findings:
            yield f"{finding.rule}: {finding.address}"
            yield f"  {finding.problem}"
            yield f"  In production: {finding.consequence}"
            yield f"  Fix: {finding.fix}"
            yield ""
        for breach in self.breaches:
            yield from (f"Scenario failed: {breach.scenario}", f"  {breach.message}", "")
        if self.ran:
            violations = len(self.findings) + len(self.breaches)
            verdict = "Incomplete" if self.errors else "Refused" if violations else "Holds"
            ran = ", ".join(f"{count} {what.replace('_', ' ')}" for what, count in self.ran.items())
            instances = _count(len(self.instances), "site-sync instance")
            yield f"{verdict}: {_count(violations, 'violation')} in {instances}. Ran {ran}."


def check(plan: Plan, *, only_wiring: bool = False) -> Report:
    """Run the rules, then checkov and terraform-compliance side by side."""
    verdicts = {instance: judge(instance) for instance in plan.instances}
    judged = len({rule for verdict in verdicts.values() for rule in verdict})
    report = Report(
        instances=[instance.address for instance in plan.instances],
        ran={"rules": judged},
        findings=[f for verdict in verdicts.values() for found in verdict.values() for f in found],
    )
    if only_wiring:
        return report

    with TemporaryDirectory() as one, TemporaryDirectory() as other, ThreadPoolExecutor() as pool:
        confirmed = pool.submit(checkov.confirm, plan, verdicts, Path(one))
        breaches = pool.submit(compliance.breaches, plan, Path(other))
    try:
        confirmed.result()
        report.ran["checkov_checks"] = judged
    except ToolError as error:
        report.errors.append(str(error))
    try:
        report.breaches = breaches.result()
        report.ran["scenarios"] = len(compliance.scenarios())
    except ToolError as error:
        report.errors.append(str(error))
    return report


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
