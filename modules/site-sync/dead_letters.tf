# Cloud Tasks deletes an exhausted task and tells nobody, so its last log entry is the dead letter.
# Repairs go the same way: they also catch a task that left no entry, as after a purge.
resource "google_logging_project_sink" "dead_letters" {
  project                = local.project_id
  name                   = "${local.name}-dead-letters"
  description            = "Last failed attempts and repaired claims of ${local.name}."
  destination            = "pubsub.googleapis.com/${local.topic_id}"
  filter                 = "(${local.logs.last_attempt_failed}) OR (${local.logs.repaired})"
  unique_writer_identity = true

  # A topic drops what it gets before it has a subscription.
  depends_on = [google_pubsub_subscription.dead_letters]
}

locals {
  topic_id = "projects/${local.project_id}/topics/${google_pubsub_topic.dead_letters.name}"
}

resource "google_pubsub_topic" "dead_letters" {
  # checkov:skip=CKV_GCP_83:Dead letters hold site ids and status codes only; kms_key adds a customer-managed key.
  project      = local.project_id
  name         = "${local.name}-dead-letters"
  kms_key_name = var.kms_key == null ? null : trimspace(var.kms_key)
  labels       = var.labels

  depends_on = [google_project_service.api]
}

resource "google_pubsub_topic_iam_member" "sink_publishes_dead_letters" {
  project = local.project_id
  topic   = google_pubsub_topic.dead_letters.name
  role    = "roles/pubsub.publisher"
  member  = google_logging_project_sink.dead_letters.writer_identity
}

resource "google_pubsub_subscription" "dead_letters" {
  project                    = local.project_id
  name                       = "${local.name}-dead-letters"
  topic                      = local.topic_id
  message_retention_duration = "${31 * 24 * 3600}s" # the longest that Pub/Sub allows
  labels                     = var.labels
  deletion_policy            = local.deletion_policy

  # On a healthy fleet nobody pulls for months, and an idle subscription would be deleted.
  expiration_policy {
    ttl = ""
  }
}
