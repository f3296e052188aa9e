mock_provider "google" {}

variables {
  project_id = "acme-prod"
  region     = "us-central1"
  image      = "us-docker.pkg.dev/acme-prod/apps/api:1"
  database   = { instance = "acme-prod:us-central1:main", url_secret = "database-url" }
  env        = { SITE_SYNC_QUEUE = "projects/acme-prod/locations/us-central1/queues/site-sync" }
  service = {
    name            = "worker"
    service_account = "api@acme-prod.iam.gserviceaccount.com"
    timeout_seconds = 900
    max_instances   = 4
    concurrency     = 3
    url             = "https://sync.example.com"
  }
}

run "the_service_is_what_site_sync_was_told" {
  command = plan

  assert {
    condition     = [for t in google_cloud_run_v2_service.this.template : [t.timeout, t.scaling[0].max_instance_count, t.max_instance_request_concurrency]] == [["900s", 4, 3]]
    error_message = "The timeout, instance limit and concurrency must come from var.service."
  }

  assert {
    condition     = one(google_cloud_run_v2_service.this.custom_audiences) == "https://sync.example.com"
    error_message = "A custom URL must be a custom audience."
  }
}

run "refuses_an_env_that_is_not_site_syncs" {
  command = plan
  variables {
    env = { DEBUG = "1" }
  }
  expect_failures = [var.env]
}

run "refuses_an_empty_image" {
  command = plan
  variables {
    image = ""
  }
  expect_failures = [var.image]
}

run "refuses_an_instance_name_in_place_of_its_connection_name" {
  command = plan
  variables {
    database = { instance = "main", url_secret = "database-url" }
  }
  expect_failures = [var.database]
}

run "refuses_a_url_in_place_of_its_secret" {
  command = plan
  variables {
    database = { instance = "acme-prod:us-central1:main", url_secret = "postgresql://app@db/app" }
  }
  expect_failures = [var.database]
}

run "refuses_an_ingress_in_gclouds_spelling" {
  command = plan
  variables {
    ingress = "internal"
  }
  expect_failures = [var.ingress]
}
