"""Writes the input and output tables of each module's README from its HCL: `make tables`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from tools.toolchain import REPO

READMES = sorted(folder / "README.md" for folder in (REPO / "modules").iterdir())


def blocks(path: Path, kind: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each block's name and attributes. `terraform fmt` keeps the layout that this relies on."""
    for name, body in re.findall(rf'^{kind} "(\w+)" {{\n(.*?)^}}', path.read_text(), re.M | re.S):
        found = re.findall(r"^  (\w+) *= (object\(\{\n.*?^  \}\)|[^\n]*)", body, re.M | re.S)
        yield name, {key: re.sub(r" +", " ", value) for key, value in found}


def current(readme: Path) -> str:
    """The README as it should be."""
    lines = ["## Inputs", "", "| Name | Meaning | Type | Default |", "|---|---|---|---|"]
    for name, block in blocks(readme.with_name("variables.tf"), "variable"):
        fields = block["type"].removeprefix("object({\n").removesuffix("\n })").split("\n")
        kind = "<br>".join(f"`{field.strip()}`" for field in fields)
        default = f"`{block['default']}`" if "default" in block else "required"
        lines.append(f"| `{name}` | {json.loads(block['description'])} | {kind} | {default} |")
    lines += ["", "## Outputs", "", "| Name | Meaning |", "|---|---|"]
    for name, block in blocks(readme.with_name("outputs.tf"), "output"):
        lines.append(f"| `{name}` | {json.loads(block['description'])} |")
    before, _, after = re.split(r"<!-- /?tables -->", readme.read_text())
    return "\n".join([f"{before}<!-- tables -->", *lines, f"<!-- /tables -->{after}"])


if __name__ == "__main__":
    for readme in READMES:
        readme.write_text(current(readme))
