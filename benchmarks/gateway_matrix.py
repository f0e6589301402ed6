"""Check every gateway that abreast knows by name, and write one report with their matrix.

    uv run benchmarks/gateway_matrix.py FOLDER [NAME ...] [--api API ...]

`report.md` has the tables of docs/gateway-matrix.md, and `check.json` each failure's curl line.
"""

import argparse
import sys
from pathlib import Path

from msgspec.structs import replace

import abreast
from abreast.conformance.check_report import write_report
from abreast.recipe.gateways import shipped


def main() -> int:
    """Check the gateways in turn. Return 1 if one could not be checked."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=shipped(), help="names or files")
    parser.add_argument("--api", action="append", default=[], help="as for `abreast check`")
    options, reports = parser.parse_args(), []
    for name in options.names:
        try:
            out = options.folder / Path(name).stem
            reports.append(abreast.check(name, apis=options.api, out=out, say=print))
        except abreast.InputError as error:
            print(f"{name} was not checked: {error}", file=sys.stderr)
    if reports:
        worst = min(reports, key=lambda one: ("fail", "incomplete", "pass").index(one.verdict))
        gateways = [gateway for report in reports for gateway in report.gateways]
        write_report(options.folder, replace(worst, gateways=gateways))
    return int(len(reports) < len(options.names))


if __name__ == "__main__":
    sys.exit(main())
