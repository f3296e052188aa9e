"""Removes each safeguard in turn from a copy of the tree, and expects red: `make mutants`."""

import os
import shutil
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from tools.toolchain import REPO

MUTANTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())


def killer(name):
    """The first test that fails without this safeguard, if any does."""
    mutant = MUTANTS[name]
    with TemporaryDirectory() as scratch:
        ignored = shutil.ignore_patterns(".git", ".venv", ".tools", "*cache*")
        tree = shutil.copytree(REPO, Path(scratch, "tree"), ignore=ignored)
        (tree / ".tools").symlink_to(REPO / ".tools")
        source = tree / mutant["file"]
        source.write_text(source.read_text().replace(mutant["remove"], mutant.get("leave", "")))
        ran = subprocess.run(
            [sys.executable, "-m", "pytest", "-xq", "-k", mutant["test"]],
            cwd=tree,
            env={**os.environ, "PYTHONPATH": f"{tree / 'app'}:{tree / 'policy'}"},
            capture_output=True,
            text=True,
        )
    failed = (line for line in ran.stdout.splitlines() if line.startswith("FAILED "))
    return next((line.split()[1] for line in failed), None)


if __name__ == "__main__":
    names, survivors = sys.argv[1:] or list(MUTANTS), 0
    with ThreadPoolExecutor(2) as pool:
        for name, test in zip(names, pool.map(killer, names), strict=True):
            print(f"{name}: {test or 'SURVIVED'}", flush=True)
            survivors += test is None
    print(f"{len(names) - survivors} of {len(names)} removals turned a test red.")
    raise SystemExit(bool(survivors))
