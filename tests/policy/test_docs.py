import re
import subprocess

import yaml

from site_sync_policy.rules import RULES
from tests.policy import pages
from tools.terraform import Workspace
from tools.toolchain import REPO, TERRAFORM

PAGE = (REPO / "docs/policy.md").read_text()


def test_the_page_lists_each_rule_with_its_reason():
    rows = re.findall(r"^\| `([a-z][a-z-]+)` \| (.+) \| (.+) \|$", PAGE, re.MULTILINE)
    assert rows == [(rule.id, rule.promise, rule.consequence) for rule in RULES]


def test_our_workflow_and_the_one_on_the_page_pass_actionlint(tmp_path):
    (example,) = pages.snippets("yaml", PAGE)
    (tmp_path / "example.yml").write_text(example)
    workflows = [REPO / ".github/workflows/test.yml", tmp_path / "example.yml"]
    linted = subprocess.run([TERRAFORM / "bin/actionlint", *workflows], capture_output=True)
    assert (linted.returncode, linted.stdout) == (0, b"")


def test_the_workflow_on_the_page_judges_a_manifest_root_and_writes_a_summary(tmp_path):
    workflow = yaml.safe_load(pages.snippets("yaml", PAGE)[0])
    job, terraform = workflow["jobs"]["site-sync"], Workspace(tmp_path)
    assert workflow["permissions"]["id-token"] == "write"
    assert job["defaults"]["run"]["shell"] == "bash"  # which GitHub runs with -eo pipefail
    root, summary = tmp_path / job["defaults"]["run"]["working-directory"], tmp_path / "summary.md"
    pages.write_the_manifest_root(root, pages.MANIFEST_TEMPLATE.replace("timeoutSeconds", "# "))

    steps = [step["run"] for step in job["steps"] if "run" in step]
    script = "\n".join(["set -eo pipefail", 'pip() { echo "$@"; }', pages.SITE_SYNC, *steps])
    variables = {"REPO": "https://example.com/site-sync", "GITHUB_STEP_SUMMARY": str(summary)}
    assert "COMMIT" in pages.run(script, terraform, root, **variables).stderr
    done = pages.run(script, terraform, root, COMMIT="abc123", **variables)

    assert "git+https://example.com/site-sync@abc123" in done.stdout
    assert done.returncode == 1
    assert re.findall(r"### `([\w-]+)`", summary.read_text()) == ["service-timeout"]
