"""Check a Terraform plan or state for miswired timeouts, callers and grants."""

import argparse
import json
import sys

from site_sync_cli import plain
from site_sync_policy.checkov import CHECKS
from site_sync_policy.plan import PlanError, read
from site_sync_policy.report import Report, check


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0 if all holds, 1 on a violation, 2 if a file or a tool is unusable."
    parser.add_argument(
        "plans",
        nargs="*",
        metavar="PLAN",
        help="the output of `terraform show -json`, a state file, or - for standard input; "
        "give several if the service is in another root",
    )
    parser.add_argument(
        "--only", choices=["wiring"], help="run the rules without checkov and terraform-compliance"
    )
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument(
        "--checkov-dir",
        action="store_true",
        help="print the folder for checkov's --external-checks-dir, and exit",
    )


def run(args: argparse.Namespace) -> int:
    if args.checkov_dir:
        print(CHECKS)
        return 0
    report = _report(args.plans, only_wiring=args.only == "wiring")
    if args.json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        for line in report.lines():
            print(plain(line))
        for error in report.errors:
            print(plain(f"site-sync check: {error}"), file=sys.stderr)
    return report.exit_code


def _report(plans: list[str], *, only_wiring: bool) -> Report:
    if not plans:
        return Report(errors=["Give a plan, as in `site-sync check plan.json`."])
    try:
        return check(read(plans), only_wiring=only_wiring)
    except PlanError as error:
        return Report(errors=[str(error)])
    except Exception as error:
        # Python's own status would be 1, a verdict, and the error's text could quote the plan.
        problem = f"{', '.join(plans)} could not be judged ({type(error).__name__})."
        return Report(errors=[f"{problem} Is it as Terraform wrote it?"])
