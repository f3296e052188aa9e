locals {
  project_id = lower(trimspace(var.project_id))
  region     = lower(trimspace(var.region))

  runtime = {
    service_account = google_service_account.runtime.email
    timeout_seconds = 540
    max_instances   = var.max_instances
  }
}

module "site_sync" {
  source = "../site-sync"

  project_id     = local.project_id
  project_number = var.project_number
  region         = local.region
  service        = merge(local.runtime, { name = "api" })
  worker         = var.dedicated_worker ? merge(local.runtime, { name = "sync-worker" }) : null
  service_uids   = [for service in module.services : service.uid] # in key order: service, worker

  paused                = var.paused
  notification_channels = var.notification_channels
  labels                = var.labels
  deletion_protection   = var.deletion_protection
  enable_apis           = true
}

module "services" {
  source   = "../sync-service"
  for_each = toset(var.dedicated_worker ? ["service", "worker"] : ["service"])

  project_id          = local.project_id
  region              = local.region
  service             = each.key == "worker" ? module.site_sync.worker : module.site_sync.service
  env                 = module.site_sync.env
  image               = var.image
  database            = var.database
  labels              = var.labels
  deletion_protection = var.deletion_protection

  # Cloud Run reads the secret as it creates the first revision.
  depends_on = [
    google_project_iam_member.runtime_connects_to_database,
    google_secret_manager_secret_iam_member.runtime_reads_database_url,
  ]
}

resource "google_project_service" "api" {
  for_each = toset(["iam", "run", "secretmanager", "sqladmin"])

  project            = local.project_id
  service            = "${each.key}.googleapis.com"
  disable_on_destroy = false
}

resource "google_service_account" "runtime" {
  project      = local.project_id
  account_id   = "api-runtime"
  display_name = "The service and the worker run as this account"

  depends_on = [google_project_service.api]
}

resource "google_secret_manager_secret_iam_member" "runtime_reads_database_url" {
  project   = local.project_id
  secret_id = trimspace(var.database.url_secret)
  role      = "roles/secretmanager.secretAccessor"
  member    = google_service_account.runtime.member
}

locals {
  database = regex("^(?P<project>[^:]*):?[^:]*:?(?P<name>.*)", trimspace(var.database.instance))
}

# A Cloud SQL instance has no IAM policy of its own, so a condition narrows the project's.
resource "google_project_iam_member" "runtime_connects_to_database" {
  project = local.database.project
  role    = "roles/cloudsql.client"
  member  = google_service_account.runtime.member

  condition {
    title      = "Only ${local.database.name}"
    expression = "resource.name == \"projects/${local.database.project}/instances/${local.database.name}\" && resource.service == \"sqladmin.googleapis.com\""
  }
}
