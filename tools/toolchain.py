"""Installs the pinned programs from conda-forge into `.tools`."""

import asyncio
from pathlib import Path

REPO = Path(__file__).resolve().parents[1]
TERRAFORM = REPO / ".tools" / "terraform"
POSTGRES = REPO / ".tools" / "postgres"

PINS = {
    TERRAFORM: [
        "actionlint==1.7.12",
        "opentofu==1.11.5",
        "terraform==1.15.5",
        "terraform-provider-google==7.33.0",
        "tflint==0.62.1",
    ],
    # A prefix of its own, because a run as root copies it to where an ordinary user can read it.
    POSTGRES: ["postgresql==18.6"],
}


async def install() -> None:
    import rattler

    for prefix, specs in PINS.items():
        machine = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
        await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install())
