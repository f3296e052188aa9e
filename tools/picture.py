"""Runs the demo and saves what it printed as the README's picture: `make picture`."""

import sys

from site_sync_cli.main import main as site_sync
from site_sync_cli.terminal import console
from tools.toolchain import REPO

# rich's own template would load a font from the web.
TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
g {{ font: {char_height}px ui-monospace, Menlo, Consolas, monospace; }}
.{unique_id}-title {{ font: bold 18px sans-serif; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}{matrix}</g>
</svg>
"""

if __name__ == "__main__":
    console.record, console.width, console.is_interactive = True, 88, False
    if failed := site_sync(["demo"]):
        sys.exit(failed)
    console.save_svg(str(REPO / "docs/demo.svg"), title="site-sync demo", code_format=TEMPLATE)
