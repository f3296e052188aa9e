"""Real plans get the right verdict from the rules, checkov and terraform-compliance."""

import json

import pytest

from site_sync_policy import compliance, excerpt
from site_sync_policy.plan import read
from site_sync_policy.report import check as check_plan
from site_sync_policy.rules import RULES
from tests.policy.cases import MISWIRED, MISWIRED_AFTER_APPLY, SOUND
from tests.policy.roots import SECRET

pytestmark = pytest.mark.xdist_group("policy")


@pytest.fixture(scope="module")
def sound(sound_plan):
    return check_plan(read([str(sound_plan)]))


@pytest.fixture(scope="module")
def miswired(miswired_plan):
    return check_plan(read([str(miswired_plan)]))


def findings_in(report, root):
    return [f for f in report.findings if f.instance.startswith(f"module.{root}.")]


@pytest.mark.parametrize("root", SOUND)
def test_a_sound_root_raises_no_alarm(sound, root):
    assert any(instance.startswith(f"module.{root}.") for instance in sound.instances)
    assert findings_in(sound, root) == []


def test_every_rule_and_scenario_runs_and_holds_on_the_sound_roots(sound):
    assert (sound.errors, sound.breaches, sound.exit_code) == ([], [], 0)
    scenarios = len(compliance.scenarios())
    assert sound.ran == {"rules": len(RULES), "checkov_checks": len(RULES), "scenarios": scenarios}


def test_instances_are_found_side_by_side_and_under_for_each(sound):
    assert {
        "module.two_instances.module.site_sync",
        "module.two_instances.module.second",
        'module.for_each.module.tenants["eu"].module.site_sync',
        'module.for_each.module.tenants["us"].module.site_sync',
    } <= set(sound.instances)


@pytest.mark.parametrize("root", MISWIRED)
def test_a_miswired_root_trips_what_is_meant_for_it(miswired, root):
    case = MISWIRED[root]
    if case.rule:
        tripped = [f for f in findings_in(miswired, root) if f.rule == case.rule]
        assert any(case.says in finding.problem for finding in tripped), tripped
        assert all(finding.address.startswith(f"module.{root}.") for finding in tripped)
    if case.scenario:
        messages = [b.message for b in miswired.breaches if b.scenario == case.scenario]
        assert any(f"module.{root}." in message for message in messages), messages


def test_checkov_agrees_on_every_miswired_root(miswired):
    assert (miswired.errors, miswired.exit_code) == ([], 1)
    assert miswired.ran["checkov_checks"] == len(RULES)


def test_every_rule_and_scenario_has_a_root_that_trips_it():
    rules = {case.rule for case in MISWIRED.values()} | MISWIRED_AFTER_APPLY.keys()
    assert rules - {None} == {rule.id for rule in RULES}
    assert {case.scenario for case in MISWIRED.values()} - {None} == set(compliance.scenarios())


def test_no_secret_reaches_the_report_or_the_tools(sound_plan, miswired_plan, miswired):
    assert SECRET not in json.dumps(miswired.as_json())
    for path in (sound_plan, miswired_plan):
        assert SECRET in path.read_text()
        resources = {r.address: r for r in excerpt.belonging(read([str(path)]))}
        assert SECRET not in json.dumps(excerpt.as_plan(resources, "1.15.5"))


def test_a_service_that_no_file_holds_does_not_pass(check, split_plans):
    result = check(split_plans[0], "--only=wiring", "--json")
    assert (result.status, result.rules) == (1, {"service-present"})


def test_a_finding_in_a_second_file_gives_address_values_consequence_and_fix(check, split_plans):
    assert check(*split_plans) == (
        1,
        "service-timeout: module.app.google_cloud_run_v2_service.api\n"
        "  The timeout is 300 s, but must be 540 s.\n"
        "  In production: Cloud Run cuts long syncs short, or lets them outlive their lease.\n"
        "  Fix: Set the timeout from the module's `timeout_seconds` output; the default is 300 s.\n"
        "\n"
        f"Refused: 1 violation in 1 site-sync instance. Ran {len(RULES)} rules, "
        f"{len(RULES)} checkov checks, {len(compliance.scenarios())} scenarios.\n",
        "",
    )
