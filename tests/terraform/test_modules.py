import json
import re
import subprocess

import pytest

from site_sync_policy.plan import read
from site_sync_policy.report import check
from tools.terraform import TerraformError, Workspace
from tools.toolchain import REPO, TERRAFORM

FOLDERS = sorted(str(path.parent.relative_to(REPO)) for path in REPO.glob("[me]*/*/versions.tf"))


@pytest.fixture
def terraform(tmp_path):
    return Workspace(tmp_path)


def test_the_hcl_is_formatted(terraform):
    assert terraform.run(".", "fmt", "-check", "-diff", "-recursive") == ""


@pytest.mark.parametrize("folder", FOLDERS)
def test_validate_and_tflint_find_nothing(terraform, folder):
    terraform.run(folder, "init")
    assert json.loads(terraform.run(folder, "validate", "-json"))["diagnostics"] == []

    tflint = [TERRAFORM / "bin/tflint", f"--config={REPO / '.tflint.hcl'}", f"--chdir={folder}"]
    linted = subprocess.run(
        tflint, cwd=terraform.path, env=terraform.env, capture_output=True, text=True
    )
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.parametrize("suite", sorted(REPO.glob("modules/*/tests/*.hcl")), ids=lambda p: p.name)
def test_the_native_suite_passes(terraform, suite):
    module = f"modules/{suite.parents[1].name}"
    terraform.run(module, "init")
    runs = len(re.findall(r'^run "', suite.read_text(), re.MULTILINE))
    assert f"{runs} passed, 0 failed" in terraform.run(
        module, "test", f"-filter=tests/{suite.name}"
    )


def test_production_needs_a_notification_channel(terraform):
    terraform.run("environments/production", "init")
    with pytest.raises(TerraformError, match="production needs at least one"):
        terraform.plan("environments/production", "-var=notification_channels=[]")


def test_opentofu_plans_both_environments_and_the_policy_holds(tmp_path):
    # OpenTofu seeks the provider under its own registry's name, and follows only the last link.
    tofu, plans = Workspace(tmp_path, "tofu"), []
    source = re.search(r"provider\[(\S+/google)\]", tofu.run("modules/sync-service", "providers"))[
        1
    ]
    (build,) = TERRAFORM.glob("plugins/*/hashicorp/google/*/*")
    mirrored = tmp_path.joinpath("plugins", source, *build.parts[-2:])
    mirrored.parent.mkdir(parents=True)
    mirrored.symlink_to(build)

    for name in ("staging", "production"):
        tofu.run(f"environments/{name}", "init", f"-plugin-dir={tmp_path / 'plugins'}")
        plans.append(tmp_path / f"{name}.json")
        plans[-1].write_text(tofu.plan(f"environments/{name}"))

    report = check(read([str(plan) for plan in plans]))
    assert (len(report.instances), report.findings, report.breaches) == (2, [], [])
    assert report.errors == []


@pytest.mark.parametrize(
    ("timeout", "inputs", "message"),
    [
        (300, {}, "is 500,.*under 290.*Lower the budget"),
        (3600, {}, "is 3600,.*to 1800.*to a worker"),
        (540, {"retry": {"max_attempts": 3}}, "waits 90 s.*outlast the 540 s.*Raise retry"),
        (540, {"sweep": {"stuck_after_seconds": 60}}, "is 60,.*7200 s.*Raise it"),
    ],
)
def test_a_refusal_gives_the_value_the_limit_and_the_way_out(terraform, timeout, inputs, message):
    call = inputs | {
        "source": "./modules/site-sync",
        "project_id": "acme-prod",
        "project_number": "123456789012",
        "region": "us-central1",
        "service_uids": [],
        "service": {
            "name": "api",
            "service_account": "api@acme-prod.iam.gserviceaccount.com",
            "timeout_seconds": timeout,
            "max_instances": 3,
        },
    }
    (terraform.path / "main.tf.json").write_text(json.dumps({"module": {"site_sync": call}}))
    terraform.run(".", "init")
    with pytest.raises(TerraformError, match=message):
        terraform.run(".", "plan", "-json")  # which does not wrap its lines
