import json
import re
import subprocess

import pytest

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
