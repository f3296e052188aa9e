"""The module's validations, the rules and the handler's start-up agree on the same numbers."""

import json
import re
from random import Random

import pytest

from site_sync.settings import Settings, SettingsError
from site_sync_policy.plan import read
from site_sync_policy.rules import judge
from tests.policy.roots import copy_module
from tools.terraform import TerraformError

pytestmark = pytest.mark.xdist_group("policy")

SEED, SAMPLES = 45, 60

# The handler sees only `env`, and so neither the queue's retries nor the job's cron line.
SEEN_BY_THE_HANDLER = {
    "budget-fits",
    "deadline-covers-timeout",
    "stuck-after-two-sweeps",
    "limits-in-range",
}
SEEN_IN_THE_PLAN = {"backoff-outlasts-lease", "retries-finite", "job-schedule"}


def draw(random):
    """Inputs that sit on the limits: each number is mostly just inside, and at times just past."""

    def near(inside, outside):
        return random.choice(outside if random.random() < 0.15 else inside)

    timeout = near([random.randint(20, 1770), 1771, 1800], [1801, 3600])
    interval = near([1, 5, 15, 30, 60, 120, 480, 1440], [7, 45, 90, 300])
    # With a constant wait, the backoffs add up to just over the timeout, or not quite.
    attempts = near([2, 3, 7, 100], [101])
    wait = max(1, timeout // (attempts - 1) + near([1], [0]))
    constant = {"max_attempts": attempts, "min_backoff_seconds": wait, "max_backoff_seconds": wait}
    growing = {
        "max_attempts": random.randint(5, 12),
        "min_backoff_seconds": random.randint(10, 60),
        "max_backoff_seconds": random.randint(200, 900),
        "max_doublings": random.randint(1, 5),
    }
    return {
        "project_number": "123456789012",
        "region": "us-central1",
        "service_uids": [],
        "service": {
            "name": "api",
            "service_account": "api@acme.iam.gserviceaccount.com",
            "timeout_seconds": timeout,
            "max_instances": random.randint(1, 5),
        },
        "sync_budget_seconds": near([1, timeout - 11], [0, timeout - 10, timeout]),
        "slots_per_instance": near([1, 3, 1000], [0]),
        "retry": random.choice([constant, growing]),
        "sweep": {
            "interval_minutes": interval,
            "stuck_after_seconds": 120 * interval + near([0, 1], [-1]),
            "max_outstanding": near([1, 1000, 25000], [0, 25001]),
        },
    }


def write(workspace, folder, samples, *, validated):
    top = workspace.path / folder
    copy_module(workspace, top / "site-sync", validated=validated)
    for name, inputs in samples.items():
        call = {"source": "./site-sync", "project_id": f"acme-{name}"} | inputs
        (top / f"{name}.tf.json").write_text(json.dumps({"module": {name: call}}))
    workspace.run(folder, "init")


def accepted_by_the_module(workspace, samples):
    """Drop the calls that an error names, until what is left plans."""
    write(workspace, "validated", samples, validated=True)
    left = set(samples)
    while True:
        try:
            workspace.run("validated", "plan", "-json", "-out=tfplan")
        except TerraformError as error:
            refused = _refused(workspace, str(error))
            if not refused & left:
                raise
            left -= refused
            for name in refused:
                (workspace.path / f"validated/{name}.tf.json").unlink()
        else:
            return left


def _refused(workspace, log):
    """An early refusal names the caller's file; a later one shows in the saved plan's checks."""
    if named := set(re.findall(r'"filename":"(sample\d+)\.tf\.json"', log)):
        return named
    checks = json.loads(workspace.run("validated", "show", "-json", "tfplan"))["checks"]
    failed = [check["address"]["to_display"] for check in checks if check["status"] == "fail"]
    return {address.split(".")[1] for address in failed}


def starts(env):
    try:
        Settings.from_env(env)
    except SettingsError:
        return False
    return True


def test_module_rules_and_handler_give_one_verdict(workspace):
    random = Random(SEED)
    samples = {f"sample{number}": draw(random) for number in range(SAMPLES)}
    accepted = accepted_by_the_module(workspace, samples)

    write(workspace, "unvalidated", samples, validated=False)
    path = workspace.path / "unvalidated.json"
    path.write_text(workspace.plan("unvalidated"))
    instances = {i.address.removeprefix("module."): i for i in read([str(path)]).instances}

    ever_broken = set()
    for name, inputs in samples.items():
        verdict = judge(instances[name])
        broken = {rule for rule in verdict if verdict[rule]} - {"service-present"}
        assert (name in accepted) == (not broken), (inputs, broken)
        assert starts(instances[name].env) == broken.isdisjoint(SEEN_BY_THE_HANDLER), inputs
        ever_broken |= broken

    assert len(accepted) >= 10
    assert ever_broken >= SEEN_BY_THE_HANDLER | SEEN_IN_THE_PLAN
