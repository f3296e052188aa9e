"""Reads Terraform plans and holds each site-sync instance in them to the wiring rules."""
