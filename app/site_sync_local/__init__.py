"""A stand-in for Cloud Scheduler, Cloud Tasks, Cloud Run's front end and Google's signing keys.

It keeps everything in memory and is for development and tests, never for production.
"""
