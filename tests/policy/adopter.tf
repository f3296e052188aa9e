# A sound root with a hand-written service. Each test root is this one with a few edits.
variable "project" {
  type = string
}

resource "google_service_account" "api" {
  project    = var.project
  account_id = "api-runtime"
}

module "site_sync" {
  source         = "../site-sync"
  project_id     = var.project
  project_number = "123456789012"
  region         = "us-central1"
  service_uids   = [google_cloud_run_v2_service.api.uid]

  service = {
    name            = "api"
    service_account = google_service_account.api.email
    timeout_seconds = 540
    max_instances   = 3
  }
}

resource "google_cloud_run_v2_service" "api" {
  project  = var.project
  location = "us-central1"
  name     = "api"

  template {
    service_account = module.site_sync.service.service_account
    timeout         = "540s"

    scaling { max_instance_count = 3 }

    containers {
      image = "api:1"

      dynamic "env" {
        for_each = module.site_sync.env
        content {
          name  = env.key
          value = env.value
        }
      }
    }
  }
}
