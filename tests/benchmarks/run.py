"""Print every figure beside its peer or baseline, and exit with 1 if a target is missed.

An area is a `bench_AREA.py` in this folder whose `measure(scale)` yields figures. With a data file and no area, only
the figures that rest on that file are counted.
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


def measure(module, function, argument):
    with tempfile.TemporaryDirectory() as home:
        os.environ["PERMISSION_SYSTEM_HOME"] = home
        return list(getattr(importlib.import_module(f"benchmarks.{module}"), function)(argument))


def table(title, measurements):
    """Each measurement gets a process and a product home of its own. Returns how many targets were missed."""
    print(f"\n| {title} | Through | Figure | Beside | Target |\n|---|---|---|---|---|")
    missed = 0
    for measurement in measurements:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            for figure in process.submit(measure, *measurement).result():
                print(row(figure), flush=True)
                missed += not figure.met
    return missed


def row(figure):
    beside = ""
    if figure.baseline is not None:
        ratio = f"{figure.score:.2f}x" if figure.score >= 1 or figure.score <= 0 else f"1/{1 / figure.score:.1f}"
        beside = f"{figure.baseline_name} {number(figure.baseline)} ({ratio})"
    verdict = "" if figure.at_most is None and figure.at_least is None else "met" if figure.met else "MISSED"
    return f"| {figure.name} | {figure.interface} | {number(figure.value)} {figure.unit} | {beside} | {verdict} |"


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def main():
    from benchmarks.recount import BadData

    areas = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="dev.py bench", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(areas))
    parser.add_argument("--scale", type=int, action="append", help="times the usual size (default: 1 and 10)")
    parser.add_argument("--sessions", metavar="FILE", help="count the prompts that these recorded tool calls raise")
    parser.add_argument("--commands", metavar="FILE", help="count the denied programs that these shell lines hide")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(areas):
        parser.error(f"no such area: {', '.join(unknown)}")
    files = {kind: file for kind in ("sessions", "commands") if (file := getattr(options, kind))}
    if absent := [file for file in files.values() if not os.path.isfile(file)]:
        parser.error(f"no such file: {', '.join(absent)}")
    missed = 0
    try:
        if files:
            missed += table("From recorded data", [("recount", kind, file) for kind, file in files.items()])
    except BadData as error:
        parser.exit(2, f"{error}\n")
    if options.areas or not files:
        for scale in options.scale or [1, 10]:
            chosen = [(f"bench_{area}", "measure", scale) for area in options.areas or areas]
            missed += table(f"At {scale}x the usual size", chosen)
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
