"""Print every figure beside its peer or baseline: run.py [--scale N]... [AREA]...

An area is a `bench_AREA.py` in this folder whose `measure(scale)` yields figures. Each runs in a
process and a product home of its own.
"""

import argparse
import importlib
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))


def measure(area, scale):
    with tempfile.TemporaryDirectory() as home:
        os.environ["PERMISSION_SYSTEM_HOME"] = home
        return list(importlib.import_module(f"benchmarks.bench_{area}").measure(scale))


def row(figure):
    beside = ""
    if figure.baseline is not None:
        ratio = f"{figure.score:.2f}x" if figure.score >= 1 else f"1/{1 / figure.score:.1f}"
        beside = f"{figure.baseline_name} {number(figure.baseline)} ({ratio})"
    verdict = "" if figure.at_most is None and figure.at_least is None else "met" if figure.met else "MISSED"
    return f"| {figure.name} | {figure.interface} | {number(figure.value)} {figure.unit} | {beside} | {verdict} |"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    areas = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(areas))
    parser.add_argument("--scale", type=int, action="append", help="times the usual size (default: 1 and 10)")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(areas):
        parser.error(f"no such area: {', '.join(unknown)}")
    missed = 0
    for scale in options.scale or [1, 10]:
        print(f"\n| At {scale}x the usual size | Through | Figure | Beside | Target |\n|---|---|---|---|---|")
        for area in options.areas or areas:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                for figure in process.submit(measure, area, scale).result():
                    print(row(figure), flush=True)
                    missed += not figure.met
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
