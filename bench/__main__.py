"""Run every benchmark, or those named, and print Markdown tables."""

import inspect
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import uvloop

from bench.stage import Stage
from tools.postgres import running_postgres

CAN_SHARE_THE_CORES = ("incidents", "freshness", "sigkill", "sync_now")  # simulated, or mostly idle
BENCHMARKS = (
    *CAN_SHARE_THE_CORES,
    "backlog",
    "deliveries",
    "sweep",
    "large_fleet",
    "cold_start",
    "commands",
)


def measure(name: str, stage: Stage) -> str:
    benchmark = import_module(f"bench.{name}")
    table = benchmark.measure(stage)
    # One in simulated time is a plain function, as it brings its own event loop.
    headings, *rows = uvloop.run(table) if inspect.iscoroutine(table) else table
    lines = (f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))
    return "\n".join(["", str(benchmark.__doc__), "", *lines])


names = sys.argv[1:] or BENCHMARKS
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {unknown.pop()}. Choose from: {' '.join(BENCHMARKS)}")
print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
with running_postgres() as postgres:
    together = [name for name in names if name in CAN_SHARE_THE_CORES]
    with ThreadPoolExecutor() as threads:
        for table in threads.map(lambda name: measure(name, Stage(postgres)), together):
            print(table, flush=True)
    for name in names:
        if name not in together:
            print(measure(name, Stage(postgres)), flush=True)
