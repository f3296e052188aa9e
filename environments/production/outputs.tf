output "env" {
  description = "The handler's configuration, as set on the services."
  value       = module.environment.env
}
