"""`make demo`: plan staging, check the plan, see a miswired one refused, then run the good one."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from site_sync_cli.main import main as site_sync
from site_sync_cli.terminal import say
from tools.terraform import Workspace

ROOT = "environments/staging"
SOUND, MISWIRED = '"${var.service.timeout_seconds}s"', '"300s"'


def plan(folder: Path, timeout: str) -> str:
    folder.mkdir()
    terraform = Workspace(folder)
    service = folder / "modules/sync-service/main.tf"
    service.write_text(service.read_text().replace(SOUND, timeout))
    terraform.run(ROOT, "init")
    (folder / "plan.json").write_text(terraform.plan(ROOT))
    return str(folder / "plan.json")


def main() -> int:
    with TemporaryDirectory(prefix="site-sync-plans-") as scratch, ThreadPoolExecutor() as pool:
        say(f"Planning {ROOT} with the real Google provider, offline, and checking it.", "bold")
        folders = Path(scratch, "sound"), Path(scratch, "miswired")
        sound, miswired = pool.map(plan, folders, (SOUND, MISWIRED))
        if site_sync(["check", sound]) != 0:
            return 1
        say("")
        say("The same plan, with the service's timeout set to 300 s by hand:", "bold")
        if site_sync(["check", "--only", "wiring", miswired]) != 1:
            return 1
        say("")
        return site_sync(["demo", "--plan", sound])


if __name__ == "__main__":
    sys.exit(main())
