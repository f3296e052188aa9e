"""The wiring rules, each written once; `site-sync check` and checkov both run these."""

from site_sync_policy.plan import Instance
from site_sync_policy.rules import contract, grants, job, queue, service
from site_sync_policy.rules.rule import Finding, Rule

__all__ = ["RULES", "Finding", "Rule", "judge"]

RULES = [*contract.RULES, *service.RULES, *queue.RULES, *job.RULES, *grants.RULES]


def judge(instance: Instance) -> dict[str, list[Finding]]:
    """The findings of each rule that can be judged, by its id."""
    rules = RULES if instance.known else [contract.inputs_known]
    return {rule.id: rule.findings(instance) for rule in rules}
