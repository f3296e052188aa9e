variable "project_id" {
  description = "Project of the service."
  type        = string
  nullable    = false
}

variable "region" {
  description = "Region of the service."
  type        = string
  nullable    = false
}

variable "service" {
  description = "The `service` or `worker` output of the site-sync module."
  type = object({
    name            = string
    service_account = string
    timeout_seconds = number
    max_instances   = number
    url             = string
    concurrency     = optional(number)
  })
  nullable = false
}

variable "env" {
  description = "The `env` output of the site-sync module, merged with the app's own plain variables."
  type        = map(string)
  nullable    = false

  validation {
    condition     = contains(keys(var.env), "SITE_SYNC_QUEUE")
    error_message = "env has the keys ${jsonencode(keys(var.env))}, but the handler cannot start without SITE_SYNC_QUEUE and its kin. Pass the site-sync module's env output."
  }
}

variable "image" {
  description = "Container image that serves the handler's routes."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex("^\\S+$", trimspace(var.image)))
    error_message = "image is ${jsonencode(var.image)}, but must be one image reference. Give REPOSITORY/NAME:TAG."
  }
}

variable "database" {
  description = "An existing Cloud SQL instance's connection name, and the id of the secret whose latest version becomes `DATABASE_URL`."
  type = object({
    instance   = string
    url_secret = string
  })
  nullable = false

  validation {
    condition     = can(regex("^[^:]+:[^:]+:[^:]+$", var.database.instance))
    error_message = "database.instance is ${jsonencode(var.database.instance)}, but must read PROJECT:REGION:INSTANCE. Give the instance's connection name."
  }

  validation {
    condition     = can(regex("^(projects/[^/]+/secrets/)?[\\w-]+$", trimspace(var.database.url_secret)))
    error_message = "database.url_secret (not shown, in case it holds a password) must be letters, digits, _ and -. Give the id of the secret that holds the URL, not the URL."
  }
}

variable "ingress" {
  description = "Who can reach the service. The default admits Cloud Tasks and Cloud Scheduler, on the run.app URL only."
  type        = string
  default     = "INGRESS_TRAFFIC_INTERNAL_ONLY"
  nullable    = false

  validation {
    condition     = contains(["INGRESS_TRAFFIC_INTERNAL_ONLY", "INGRESS_TRAFFIC_INTERNAL_LOAD_BALANCER", "INGRESS_TRAFFIC_ALL"], var.ingress)
    error_message = "ingress is ${jsonencode(var.ingress)}, which Cloud Run does not know. Choose INGRESS_TRAFFIC_INTERNAL_ONLY, INGRESS_TRAFFIC_INTERNAL_LOAD_BALANCER or INGRESS_TRAFFIC_ALL."
  }
}

variable "limits" {
  description = "CPU and memory of one instance, which all its slots share."
  type = object({
    cpu    = optional(string, "1")
    memory = optional(string, "1Gi")
  })
  default  = {}
  nullable = false
}

variable "labels" {
  description = "Labels for the service."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "deletion_protection" {
  description = "Refuses to delete or replace the service."
  type        = bool
  default     = true
  nullable    = false
}
