"""The real provider applies the environments against a store that 404s on what does not exist."""

import json

import pytest

from tests.support.rest_store import rest_store
from tools.terraform import TerraformError, Workspace

STAGING = "environments/staging"
PLACE = "projects/acme-staging/locations/us-central1"
API, WORKER = f"{PLACE}/services/api", f"{PLACE}/services/sync-worker"
QUEUE, JOB = f"{PLACE}/queues/site-sync", f"{PLACE}/jobs/site-sync-sweep"
TASK, SCHEDULER = (
    f"serviceAccount:site-sync-{caller}@acme-staging.iam.gserviceaccount.com"
    for caller in ("task", "scheduler")
)
EXISTING = {
    f"projects/{project}{resource}"
    for project in ("acme-staging", "acme-prod")
    for resource in ("", "/secrets/database-url")
}


@pytest.fixture
def google(tmp_path):
    with rest_store(EXISTING) as (store, endpoints):
        yield store, Workspace(tmp_path, env=endpoints)


def changes(plan):
    return [
        c["address"]
        for c in json.loads(plan)["resource_changes"]
        if c["change"]["actions"] != ["no-op"]
    ]


def test_staging_applies_settles_survives_changes_and_is_destroyed(google):
    store, terraform = google
    terraform.run(STAGING, "init")

    terraform.run(STAGING, "apply", "-auto-approve")
    order = store.writes.index
    assert order(("setIamPolicy", QUEUE)) < order(("POST", API))
    assert order(("setIamPolicy", API)) < order(("POST", JOB))
    assert sorted(store.members(API, "roles/run.invoker")) == [SCHEDULER, TASK]

    store.get(QUEUE)["state"] = "PAUSED"  # by hand, during an incident
    settled = terraform.plan(STAGING)
    assert changes(settled) == []

    uid = store.get(API)["uid"]
    service = 'module.environment.module.services["service"].google_cloud_run_v2_service.this'
    terraform.run(STAGING, "apply", "-auto-approve", f"-replace={service}")
    assert store.get(API)["uid"] != uid
    assert sorted(store.members(API, "roles/run.invoker")) == [SCHEDULER, TASK]

    terraform.run(
        STAGING, "apply", "-auto-approve", "-var=dedicated_worker=true", "-var=paused=true"
    )
    assert store.members(API, "roles/run.invoker") == [SCHEDULER]
    assert store.members(WORKER, "roles/run.invoker") == [TASK]
    assert store.get(QUEUE)["state"] == store.get(JOB)["state"] == "PAUSED"

    terraform.run(STAGING, "destroy", "-auto-approve")
    assert store.resources.keys() == EXISTING


def test_production_refuses_to_be_destroyed(google):
    store, terraform = google
    root = "environments/production"
    terraform.run(root, "init")
    terraform.run(root, "apply", "-auto-approve")

    with pytest.raises(TerraformError, match="deletion_protection"):
        terraform.run(root, "destroy", "-auto-approve")

    kept = {name.split("/")[-2] for name in store.resources}
    assert {"services", "queues", "subscriptions", "topics"} <= kept
