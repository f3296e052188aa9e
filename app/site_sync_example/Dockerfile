# From the repository's root: docker build -f app/site_sync_example/Dockerfile .
FROM python:3.13-slim

WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY app app
COPY policy policy
RUN pip install --no-cache-dir --constraint constraints.txt ".[example]"

USER nobody

# Cloud Run kills an instance 10 s after SIGTERM. Stopping the wait for requests at 5 s leaves
# running syncs the time to release their leases, so that their retries start at once.
CMD exec uvicorn site_sync_example.app:app --host 0.0.0.0 --port "${PORT:-8080}" --timeout-graceful-shutdown 5 --no-access-log
