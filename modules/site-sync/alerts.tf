# Every outcome answers 200, so the queue looks healthy while syncs fail. These alerts match log
# entries, not log-based metrics, which can be missing for minutes after the apply that makes them.
locals {
  log_alerts = {
    attempts_exhausted = {
      title    = "a task spent all its attempts"
      severity = "ERROR"
      filter   = local.logs.last_attempt_failed
      steps    = <<-EOT
        A site got no outcome in ${var.retry.max_attempts} attempts. Its claim is still open, and a later sweep will repair it.
        1. Read `status` in the log entry. UNAUTHENTICATED, PERMISSION_DENIED or NOT_FOUND is wiring: run `site-sync doctor`.
        2. Otherwise look for `site_sync_error` and for crashes in the logs of ${local.services[local.sync_role].name}.
        3. Once it is fixed, run `site-sync replay`.
      EOT
    }
    site_over_budget = {
      title    = "a site ran over its budget"
      severity = "WARNING"
      filter   = "${local.logs.sync_finished} AND jsonPayload.outcome=\"over_budget\""
      steps    = <<-EOT
        A sync was stopped after ${var.sync_budget_seconds} s, so that site's data is stale. Its breaker did not move.
        1. Run `site-sync why SITE` with the entry's `site_id`, and `site-sync status` to see how close the others are.
        2. Speed up the connector, or raise `sync_budget_seconds` on a worker with a longer timeout.
      EOT
    }
    sweep_over_budget = {
      title    = "a sweep took over a minute"
      severity = "WARNING"
      filter   = local.logs.sweep_over_budget
      steps    = <<-EOT
        A sweep only claims and enqueues, so this should never fire.
        1. Check whether a recent deploy put sync work back into the sweep's request.
        2. Otherwise read the counts in `sites_sweep_finished`, then check the database's load and Cloud Tasks' status.
      EOT
    }
    sweep_failed = {
      title    = "a sweep failed"
      severity = "ERROR"
      filter   = "(${local.logs.job_failed}) OR (${local.logs.sweep_finished} AND severity>=ERROR)"
      steps    = <<-EOT
        No claim is lost: the job retries once after 30 s, and every sweep enqueues what earlier ones could not.
        1. Look for `site_sync_error` (database, queue grants) and `site_sync_refused` (token) in the logs of ${local.service.name}.
        2. If there is neither, the request never arrived: check the service's URL, ingress and invoker grant.
      EOT
    }
    repeated_repair = {
      title    = "a site needed a third repair"
      severity = "ERROR"
      filter   = "${local.logs.repaired} AND jsonPayload.repairs>=3"
      steps    = <<-EOT
        Three tasks in a row ended without an outcome for this site.
        1. Run `site-sync why SITE` with the entry's `site_id`. If only this site is hit, its sync may be crashing the instance: check memory.
        2. If many are, run `site-sync doctor`, then `site-sync replay`.
      EOT
    }
    breaker_opened = {
      title    = "a site's breaker opened"
      severity = "WARNING"
      filter   = local.logs.stalled
      steps    = <<-EOT
        This site failed seven times in a row, and sweeps now pass it over.
        1. Run `site-sync why SITE` with the entry's `site_id` for the last error.
        2. Once it is fixed, run `site-sync reconnect SITE`.
      EOT
    }
    sites_overdue = {
      title    = "sites are overdue"
      severity = "WARNING"
      filter   = local.logs.overdue
      steps    = <<-EOT
        Sites have waited for a sync for longer than their own cadence.
        1. Run `site-sync status` to list them, and check that the queue is not paused.
        2. Run `site-sync capacity` for the limit that binds and the input to change.
      EOT
    }
  }

  notification_channels = [for id in var.notification_channels : trimspace(id)]
}

resource "google_monitoring_alert_policy" "log" {
  for_each = local.log_alerts

  project               = local.project_id
  display_name          = "${local.name}: ${each.value.title}"
  severity              = each.value.severity
  combiner              = "OR"
  notification_channels = local.notification_channels
  user_labels           = var.labels

  conditions {
    display_name = each.value.title

    condition_matched_log {
      filter = each.value.filter
    }
  }

  alert_strategy {
    auto_close = "86400s"

    notification_rate_limit {
      period = "3600s"
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = each.value.steps
  }

  depends_on = [google_project_service.api]
}

locals {
  # One interval without a sweep, held for another: the wait also keeps a first apply quiet until
  # the first tick. Monitoring looks back 25 hours at most, which shortens it for a daily sweep.
  silence_minutes      = var.sweep.interval_minutes
  silence_held_minutes = min(local.silence_minutes + 5, 25 * 60 - local.silence_minutes)
}

# PromQL, because a metric-absence condition stays silent if there never was a sweep.
resource "google_monitoring_alert_policy" "no_sweep" {
  project               = local.project_id
  display_name          = "${local.name}: no sweep has finished"
  enabled               = !var.paused
  severity              = "ERROR"
  combiner              = "OR"
  notification_channels = local.notification_channels
  user_labels           = var.labels

  conditions {
    display_name = "no sweep has finished for two intervals"

    condition_prometheus_query_language {
      query                     = "absent(sum(increase({\"logging.googleapis.com/user/${google_logging_metric.count["sweeps"].name}\", monitored_resource=\"cloud_run_revision\"}[${local.silence_minutes}m])) > 0)"
      duration                  = "${local.silence_held_minutes * 60}s"
      evaluation_interval       = "60s"
      disable_metric_validation = true
    }
  }

  documentation {
    mime_type = "text/markdown"
    content   = <<-EOT
      No site is being claimed or repaired.
      1. Run `gcloud scheduler jobs describe ${local.name}-sweep --location ${local.region} --project ${local.project_id}`. Is it paused, and what was its last status?
      2. If it reports success, check that ${local.service.name} runs the handler and that no exclusion drops its logs.
    EOT
  }
}
