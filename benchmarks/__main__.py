"""Print the benchmark tables as Markdown."""

import argparse
import re

from benchmarks import limits, matrix, targets, warehouse
from benchmarks.harness import HEADER, run_case

SUITES = {
    suite.__name__: suite
    for suite in (
        targets.core,
        targets.sql,
        targets.models,
        targets.checks,
        warehouse.warehouse,
        limits.limits,
        matrix.shapes,
        matrix.growth,
        matrix.matrix,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--only", default="", help="a pattern that the names of the cases must match")
    args = parser.parse_args()
    for name in args.suites or SUITES:
        print(f"\n### {name}\n" + ("" if name == "matrix" else f"\n{HEADER}"), flush=True)
        for case in SUITES[name]():
            if isinstance(case, str) or re.search(args.only, case.name):
                print(case if isinstance(case, str) else run_case(case), flush=True)
