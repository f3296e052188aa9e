"""A tool that checks nothing is no pass, and a team's own checkov can run the rules."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from site_sync_policy import checkov, compliance
from site_sync_policy.external import ToolError
from site_sync_policy.plan import read
from site_sync_policy.rules import RULES
from tools.toolchain import REPO

pytestmark = pytest.mark.xdist_group("policy")

NO_NETWORK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        os._exit(70)

sys.addaudithook(refuse)
"""


@pytest.fixture(autouse=True)
def python_path(tmp_path, monkeypatch):
    """A folder first on each tool's path; its `sitecustomize` ends one that tries the network."""
    folder = tmp_path / "path"
    folder.mkdir()
    (folder / "sitecustomize.py").write_text(NO_NETWORK)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    return folder


def own_checkov(folder, *arguments):
    """Run checkov as a team would, and return its JSON report."""
    done = subprocess.run(
        [sys.executable, "-m", "checkov.main", "--skip-download", "--output=json", *arguments],
        cwd=folder,
        env=os.environ | {"CKV_SKIP_PACKAGE_UPDATE_CHECK": "true", "HOME": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stderr
    return json.JSONDecoder().raw_decode(done.stdout)[0]


def test_both_environments_hold_offline_whatever_the_users_checkov_settings(
    check, workspace, tmp_path, monkeypatch
):
    plans = {"staging": [], "production": ["-var=dedicated_worker=true"]}
    for name, arguments in plans.items():
        workspace.run(f"environments/{name}", "init")
        (tmp_path / name).write_text(workspace.plan(f"environments/{name}", *arguments))
    (tmp_path / ".checkov.yaml").write_text("skip-check: [CKV_SITE_SYNC_BUDGET_FITS]\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CKV_SKIP_CHECK", "CKV_SITE_SYNC_NO_KEYS")

    result = check(*plans, "--json")
    assert (result.status, result.report["errors"]) == (0, [])
    assert len(result.report["instances"]) == 2


def test_a_tool_that_crashes_is_no_pass(check, plain_plan, python_path):
    for package in ("checkov", "terraform_compliance"):
        (python_path / package).mkdir()
        (python_path / package / "__init__.py").write_text("raise MemoryError('out of memory')")
    status, out, err = check(plain_plan)
    assert (status, out.split(":")[0]) == (2, "Incomplete")
    assert "checkov stopped with status 1 and no report" in err
    assert "terraform-compliance stopped with status 1 and no report" in err
    assert "Traceback" not in err


def test_checks_that_never_load_and_scenarios_that_skip_are_no_pass(
    check, plain_plan, tmp_path, monkeypatch
):
    checks = shutil.copytree(checkov.CHECKS, tmp_path / "checks")
    (checks / "__init__.py").unlink()
    features = shutil.copytree(compliance.FEATURES, tmp_path / "features")
    (features / "skips.feature").write_text(
        "Feature: Buckets\n  Scenario: Buckets have labels\n"
        "    Given I have google_storage_bucket defined\n    Then it must have labels\n"
    )
    monkeypatch.setattr(checkov, "CHECKS", checks)
    monkeypatch.setattr(compliance, "FEATURES", features)

    status, _, err = check(plain_plan)
    assert status == 2
    assert "checkov did not run CKV_SITE_SYNC_" in err
    assert 'did not run the scenario "Buckets have labels"' in err


def test_a_version_that_terraform_compliance_refuses_has_a_way_out(check, plain_plan, tmp_path):
    path = tmp_path / "future.json"
    path.write_text(json.dumps(json.loads(plain_plan.read_text()) | {"terraform_version": "9.1.0"}))
    with pytest.raises(ToolError, match=r"does not support version 9\.1\.0.*--only wiring"):
        compliance.breaches(read([str(path)]), tmp_path)
    assert check(path, "--only=wiring").status == 0


def test_every_scenario_is_noskip():
    text = "".join(path.read_text() for path in compliance.FEATURES.glob("*.feature"))
    assert text.count("@noskip\n  Scenario: ") == text.count("Scenario") > 0


def test_a_teams_own_checkov_runs_the_rules_into_sarif_and_junit(check, split_plans, tmp_path):
    report = own_checkov(
        tmp_path,
        *(f"--file={path}" for path in split_plans),
        "--framework=terraform_plan",
        f"--external-checks-dir={check('--checkov-dir').out.strip()}",
        "--check=CKV_SITE_SYNC_*",
        "--output=sarif",
        "--output=junitxml",
        "--output-file-path=console,out.sarif,out.xml",
    )
    (failed,) = report["results"]["failed_checks"]
    assert "is 300 s, but must be 540 s" in failed["details"][0]
    assert report["summary"]["passed"] == len(RULES) - 1
    for name in ("out.sarif", "out.xml"):
        assert "CKV_SITE_SYNC_SERVICE_TIMEOUT" in (tmp_path / name).read_text()


def test_checkovs_own_checks_pass_on_the_hcl_and_each_skip_has_a_reason(tmp_path):
    for folder in ("modules", "environments"):
        shutil.copytree(REPO / folder, tmp_path / "hcl" / folder)
    results = own_checkov(
        tmp_path,
        "--directory=hcl",
        "--framework=terraform",
        f"--external-checks-dir={checkov.CHECKS}",
    )["results"]
    assert [(r["check_id"], r["resource"]) for r in results["failed_checks"]] == []
    assert results["passed_checks"]
    assert not any("SITE_SYNC" in r["check_id"] for r in results["passed_checks"])
    for skipped in results["skipped_checks"]:
        assert skipped["check_result"]["suppress_comment"] != "No comment provided"
