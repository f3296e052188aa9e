"""The folder for checkov's `--external-checks-dir`; without this file it loads nothing."""
