resource "google_logging_metric" "outcomes" {
  project          = local.project_id
  name             = "${local.name}-outcomes"
  description      = "Deliveries of ${local.name} by outcome."
  filter           = local.logs.sync_finished
  label_extractors = { outcome = "EXTRACT(jsonPayload.outcome)" }

  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "INT64"

    labels {
      key = "outcome"
    }
  }

  depends_on = [google_project_service.api]
}

resource "google_logging_metric" "sync_seconds" {
  project         = local.project_id
  name            = "${local.name}-sync-seconds"
  description     = "How long the sync function of ${local.name} ran."
  filter          = "${local.logs.sync_finished} AND jsonPayload.seconds>0"
  value_extractor = "EXTRACT(jsonPayload.seconds)"

  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "DISTRIBUTION"
    unit        = "s"
  }

  # 0.1 s to over 1800 s, in steps of a tenth.
  bucket_options {
    exponential_buckets {
      scale              = 0.1
      growth_factor      = 1.1
      num_finite_buckets = 104
    }
  }

  depends_on = [google_project_service.api]
}

resource "google_logging_metric" "count" {
  for_each = { repairs = local.logs.repaired, sweeps = local.logs.sweep_finished }

  project     = local.project_id
  name        = "${local.name}-${each.key}"
  description = "The ${each.key} of ${local.name}."
  filter      = each.value

  metric_descriptor {
    metric_kind = "DELTA"
    value_type  = "INT64"
  }

  depends_on = [google_project_service.api]
}
