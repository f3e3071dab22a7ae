"""Times every operator of both formats beside the format's own engine, and checks its answers."""

import argparse
import os
import statistics
import subprocess
import sys
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

import engines
from sweep import memory
from sweep.case import Case
from sweep.formats import FORMATS, Format
from sweep.timing import Failure, race

TARGET = Path(os.environ.get("CARGO_TARGET_DIR", "target"))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("cargo xtask bench-layers", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="for cases or operators: 'onnx/*', 'pad-*', Gather")
    add("--list", action="store_true", help="name the cases, and time nothing")
    add("--threads", type=int, action="append", help="may be repeated (default: 1; with --memory, 1 and 2)")
    add("--rounds", type=int, default=2, help="each engine's best one counts (default: 2)")
    add("--seconds", type=float, default=0.03, help="for each round and engine (default: 0.03)")
    add("--worst", type=float, default=0, metavar="RATIO", help="fail if a case is slower than this")
    add("--keep", type=Path, metavar="FOLDER", help="leave each case's model and inputs in here")
    add("--binary", type=Path, help="time this inferrite, and do not build one")
    add(
        "--memory", action="store_true", help=f"time these in and beyond the cache: {', '.join(memory.CASES)}"
    )
    add("--size", choices=["cache", "memory"], action="append", help="with --memory (default: both)")
    return parser.parse_args()


def matches(args: argparse.Namespace, *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in args.patterns)


def selected(args: argparse.Namespace, format: Format) -> list[Case]:
    return [
        case for case in format.cases if matches(args, format.full_name(case), case.name, *case.operators)
    ]


def sweep(args: argparse.Namespace, format: Format, threads: int, scratch: Path) -> list[str]:
    """Prints a table of the format's selected cases, and gives what is wrong with them."""
    engine = engines.NATIVE[format.suffix]
    print(f"\n{format.name}, threads: {threads}. Microseconds a run:\n")
    print(f"| Case | Inferrite | {engine} | Ratio |\n|---|--:|--:|--:|")
    ratios, faults = {}, []
    for case in selected(args, format):
        name = format.full_name(case)
        folder = args.keep / name if args.keep else scratch
        folder.mkdir(parents=True, exist_ok=True)
        try:
            times = race(args, case, folder / f"model{format.suffix}", threads)
        except Failure as failure:
            faults.append(f"{name}: {' '.join(str(failure).split())}")
            print(f"| {case.name} | | | {str(failure).partition(':')[0]} |", flush=True)
            continue
        ratios[case.name] = times.ratio
        cells = f"{1e3 * times.ours:.1f} | {1e3 * times.theirs:.1f} | {times.ratio:.2f}x"
        print(f"| {case.name} | {cells} |", flush=True)
        if times.ratio < args.worst:
            faults.append(f"{name}: {times.ratio:.2f}x is under {args.worst}x")
    if ratios:
        mean, worst = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
        print(f"\nGeometric mean of {len(ratios)} cases: {mean:.2f}x. Worst: {worst}, {ratios[worst]:.2f}x.")
    if forgotten := format.forgotten():
        print(f"\nOperators with neither a case nor a reason for having none: {', '.join(forgotten)}")
    return faults


def main() -> None:
    args = parse_arguments()
    if args.memory:
        names = [name for name in memory.CASES if matches(args, name)]
    else:
        names = [format.full_name(case) for format in FORMATS for case in selected(args, format)]
    if not names:
        sys.exit(f"{' '.join(args.patterns)} matches no case: --list names them")
    if args.list:
        print("\n".join(names))
        return
    if not args.binary:
        subprocess.run(["cargo", "build", "--release", "--package", "inferrite-cli"], check=True)
        args.binary = TARGET / "release/inferrite"
    if args.memory:
        memory.report(args, names)
        return
    faults = []
    with TemporaryDirectory() as scratch:
        for threads in args.threads or [1]:
            for format in FORMATS:
                if selected(args, format):
                    faults += sweep(args, format, threads, Path(scratch))
    if faults:
        sys.exit("\n".join(["", *faults]))


if __name__ == "__main__":
    main()
