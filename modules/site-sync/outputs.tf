output "env" {
  description = "The handler's whole configuration, known at plan time. Set every entry on the service and on the worker."
  value       = local.env

  # A service that reads this starts only once it may enqueue.
  depends_on = [
    google_cloud_tasks_queue_iam_member.runtime_enqueues,
    google_cloud_tasks_queue_iam_member.service_views_tasks,
    google_service_account_iam_member.runtime_acts_as_task_account,
  ]
}

output "service" {
  description = "`name`, `service_account`, `timeout_seconds`, `max_instances` and `url`, for the service's own resource to read. `concurrency` is null."
  value       = local.service
}

output "worker" {
  description = "The same for the worker, with its request `concurrency`. Null without a worker."
  value       = local.worker
}

output "queue_id" {
  description = "Full name of the queue."
  value       = google_cloud_tasks_queue.sites.id
}

output "job_id" {
  description = "Full name of the scheduler job."
  value       = google_cloud_scheduler_job.sweep.id
}

output "topic_id" {
  description = "Full name of the dead-letter topic."
  value       = google_pubsub_topic.dead_letters.id
}

output "subscription_id" {
  description = "Full name of the subscription that keeps the dead letters."
  value       = google_pubsub_subscription.dead_letters.id
}

output "task_account" {
  description = "`id` and `email` of the account that calls the sync route."
  value       = { id = google_service_account.task.id, email = google_service_account.task.email }
}

output "scheduler_account" {
  description = "`id` and `email` of the account that calls the sweep route."
  value       = { id = google_service_account.scheduler.id, email = google_service_account.scheduler.email }
}
