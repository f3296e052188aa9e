output "uid" {
  description = "For the site-sync module's `service_uids`."
  value       = google_cloud_run_v2_service.this.uid
}

output "name" {
  description = "Name of the service, for further grants."
  value       = google_cloud_run_v2_service.this.name
}
