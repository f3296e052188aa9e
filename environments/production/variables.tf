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

variable "dedicated_worker" {
  description = "Runs syncs on a service of their own. Drain the queue before you change it."
  type        = bool
  default     = false
}

variable "paused" {
  description = "Pauses the sweeps."
  type        = bool
  default     = false
}

variable "notification_channels" {
  description = "Ids of the channels that the alerts notify."
  type        = list(string)

  validation {
    condition     = length(var.notification_channels) > 0
    error_message = "notification_channels is empty, but production needs at least one, or its alerts reach nobody. `gcloud beta monitoring channels list` prints their ids."
  }
}
