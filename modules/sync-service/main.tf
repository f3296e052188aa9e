resource "google_cloud_run_v2_service" "this" {
  project             = var.project_id
  location            = var.region
  name                = var.service.name
  ingress             = var.ingress
  labels              = var.labels
  deletion_protection = var.deletion_protection

  # Tokens name the URL as their audience, and Cloud Run knows only its own URLs unasked.
  custom_audiences = endswith(var.service.url, ".run.app") ? null : [var.service.url]

  template {
    service_account                  = var.service.service_account
    timeout                          = "${var.service.timeout_seconds}s"
    max_instance_request_concurrency = var.service.concurrency

    scaling {
      max_instance_count = var.service.max_instances
    }

    volumes {
      name = "cloudsql"

      cloud_sql_instance {
        instances = [trimspace(var.database.instance)]
      }
    }

    containers {
      image = trimspace(var.image)

      resources {
        limits            = var.limits
        cpu_idle          = true
        startup_cpu_boost = true
      }

      volume_mounts {
        name       = "cloudsql"
        mount_path = "/cloudsql"
      }

      dynamic "env" {
        for_each = var.env

        content {
          name  = env.key
          value = env.value
        }
      }

      env {
        name = "DATABASE_URL"

        value_source {
          secret_key_ref {
            secret  = trimspace(var.database.url_secret)
            version = "latest"
          }
        }
      }
    }
  }
}
