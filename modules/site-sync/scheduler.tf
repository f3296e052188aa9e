locals {
  schedule = (
    var.sweep.interval_minutes < 60 ? "*/${var.sweep.interval_minutes} * * * *" :
    var.sweep.interval_minutes == 60 ? "0 * * * *" :
    var.sweep.interval_minutes < 1440 ? "0 */${var.sweep.interval_minutes / 60} * * *" :
    "0 0 * * *"
  )
}

resource "google_cloud_scheduler_job" "sweep" {
  project     = local.project_id
  region      = local.region
  name        = "${local.name}-sweep"
  description = "Claims the sites that are due and enqueues one task for each."
  schedule    = local.schedule
  time_zone   = "Etc/UTC"
  paused      = var.paused

  # Covers the largest sweep: 25,000 claims, each looked up and enqueued at 500 calls a second.
  attempt_deadline = "180s"

  retry_config {
    retry_count          = 1
    min_backoff_duration = "30s"
  }

  http_target {
    http_method = "POST"
    uri         = "${local.service.url}/internal/sites-sweep"

    oidc_token {
      service_account_email = google_service_account.scheduler.email
      audience              = local.service.url # the default would include the path
    }
  }

  depends_on = [
    google_cloud_run_v2_service_iam_member.scheduler_account_invokes_sweeps,
    google_cloud_run_v2_service_iam_member.task_account_invokes_syncs,
  ]
}
