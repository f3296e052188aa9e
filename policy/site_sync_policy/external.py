"""Runs a policy tool in a scratch folder, out of reach of the user's settings for it."""

import json
import os
import site
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

WAY_OUT = "Pass `--only wiring` to run the rules alone."
TIME_LIMIT_SECONDS = 600

# These could switch checks off, or send results to an account.
TOOL_VARIABLES = ("BC_", "CHECKOV_", "CKV_", "PRISMA_", "TFC_", "XDG_")


class ToolError(Exception):
    """A tool gave no verdict that can be trusted; the text says why, in one line."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem} {WAY_OUT}")


def run(module: str, arguments: list[str], report: Path) -> tuple[Any, str]:
    """Run `python -m module` beside `report`; return the JSON that it writes there, and its log."""
    package = module.partition(".")[0]
    name = package.replace("_", "-")
    if not find_spec(package):
        raise ToolError(f"{name} is not installed: it comes with site-sync's `policy` extra.")
    try:
        done = subprocess.run(
            [sys.executable, "-m", module, *arguments],
            cwd=report.parent,
            env=_environment(report.parent),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIME_LIMIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} did not finish in {TIME_LIMIT_SECONDS} s.") from None
    if done.returncode in (0, 1):
        try:
            return json.loads(report.read_bytes()), done.stdout
        except (OSError, ValueError):
            pass
    said = (done.stderr.strip() or done.stdout.strip() or "nothing").splitlines()[-1]
    raise ToolError(
        f"{name} stopped with status {done.returncode} and no report, "
        f"after saying: {said.strip().removesuffix('.')}."
    )


def _environment(home: Path) -> dict[str, str]:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(TOOL_VARIABLES)}
    return inherited | {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "TMPDIR": str(home),
        "PYTHONUSERBASE": site.getuserbase(),  # which would otherwise move with HOME
        "PYTHONUTF8": "1",
        "CKV_SKIP_PACKAGE_UPDATE_CHECK": "true",
        "GIT_PYTHON_REFRESH": "quiet",  # both import GitPython, and neither needs git here
    }
