variable "project_id" {
  description = "Project of this environment."
  type        = string
}

variable "project_number" {
  description = "That project's number."
  type        = string
}

variable "region" {
  description = "Region of this environment."
  type        = string
}

variable "image" {
  description = "Container image of the app."
  type        = string
}

variable "database" {
  description = "Connection name of an existing Cloud SQL instance, and the id of the secret that holds its URL."
  type        = object({ instance = string, url_secret = string })
}

variable "max_instances" {
  description = "Instance limit of the service, and of the worker."
  type        = number
}

variable "dedicated_worker" {
  description = "Runs syncs on a service of their own."
  type        = bool
}

variable "paused" {
  description = "Pauses the sweeps."
  type        = bool
}

variable "notification_channels" {
  description = "Ids of the channels that the alerts notify."
  type        = list(string)
}

variable "deletion_protection" {
  description = "Refuses to delete the services, the queue and the dead letters."
  type        = bool
}

variable "labels" {
  description = "Labels for every resource that takes them."
  type        = map(string)
}
