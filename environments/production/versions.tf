terraform {
  required_version = ">= 1.9"

  # terraform init -backend-config=bucket=YOUR_STATE_BUCKET
  backend "gcs" {
    prefix = "site-sync/production"
  }

  required_providers {
    google = {
      source  = "hashicorp/google"
      version = "~> 7.33"
    }
  }
}

provider "google" {
  project = var.project_id
  region  = var.region
}
