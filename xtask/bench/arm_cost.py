"""Models the cycles of one warm run on Arm cores, for Inferrite and for the format's own engine.

QEMU counts each block of machine code that the aarch64 builds execute, and llvm-mca prices it. Caches, memory
and branch misses are left out, so this is a model and not a time.
"""

import argparse
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import engines
import models
from arm import emulator, hotspots, pricing, report
from arm.cores import CORES, Core
from arm.emulator import Emulator, Trace
from arm.report import Comparison, Cost
from arm.tools import llvm, run
from results import OURS

DEFAULT_MODELS = [
    "mobilenet_v2.tflite",
    "mobilenet_v3.tflite",
    "face_detection.tflite",
    "resnet18.onnx",
    "mobilenet_v2_int8.tflite",
    "mobilenet_v3_int8.tflite",
    "minilm_int8.onnx",
    *models.TINY,
]


def parse_arguments() -> argparse.Namespace:
    # xtask looks for `--library` by its whole name, and builds one if it is not there.
    parser = argparse.ArgumentParser("cargo xtask bench-arm", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    patterns = f"files, or patterns for: {', '.join(models.SOURCES)} (default: {', '.join(DEFAULT_MODELS)})"
    add("models", nargs="*", default=DEFAULT_MODELS, help=patterns)
    add("--core", choices=CORES, action="append", help="may be repeated (default: all)")
    add(
        "--precision",
        choices=["f32", "f16", "bf16", "int8"],
        default="f32",
        help="Inferrite's (default: f32)",
    )
    add("--functions", type=int, default=0, metavar="N", help="list Inferrite's N costliest functions")
    add("--show", type=int, default=0, metavar="N", help="print each engine's N costliest blocks")
    add("--mean", type=float, default=0, help="fail if the geometric mean of the ratios is lower")
    add("--worst", type=float, default=0, help="fail if any ratio is lower")
    add("--library", type=Path, help="model this aarch64 libinferrite_c.so, and do not build one")
    args = parser.parse_args()
    if not (args.library and args.library.is_file()):
        parser.error(f"--library must name a file, and is {args.library}")
    args.library = args.library.resolve()
    return args


def measure(args: argparse.Namespace, engine: str, trace: Trace, core: Core) -> tuple[Cost, list[str]]:
    """The cost of a run, and the lines that `--functions` and `--show` ask for."""
    codes = pricing.price(trace.blocks, core)
    cost = Cost(sum(code.instructions() for code in codes), sum(code.cycles() for code in codes))
    figures = f"{report.millions(cost.cycles)} million cycles, {report.millions(cost.instructions)} million"
    lines = [f"{engine}: {figures} instructions"]
    if args.functions or args.show:
        # The other engines' wheels hold no names of functions.
        is_ours = engine not in engines.NATIVE.values()
        name = hotspots.Names(
            trace.maps, {args.library: hotspots.functions_of(args.library)} if is_ours else {}
        )
        if args.functions and is_ours:
            lines += hotspots.costliest_functions(codes, name, args.functions)
        lines += hotspots.costliest_blocks(codes, name, args.show)
    return cost, lines


def compare(args: argparse.Namespace, qemu: Emulator, model: Path, core: Core) -> Comparison:
    """Runs one model on one core with both engines, and prints the details."""
    inputs = models.inputs(model)
    our_trace = qemu.inferrite(model, inputs, core, args.library, args.precision)
    their_trace = qemu.peer(model, inputs, core)
    theirs, their_lines = measure(args, engines.NATIVE[model.suffix], their_trace, core)
    ours, our_lines = measure(args, OURS, our_trace, core)
    distance = engines.distance(our_trace.outputs, their_trace.outputs)
    comparison = Comparison(model.name, core.title, ours, theirs, distance)
    if args.precision != "f32":
        full_trace = qemu.inferrite(model, inputs, core, args.library, "f32")
        comparison.ours_in_f32, full_lines = measure(args, f"{OURS} in f32", full_trace, core)
        our_lines += full_lines
    heading = f"{model.name} on the {core.title}: {comparison.ratio():.2f}x, outputs {distance:.2%} apart"
    # One write, so that the lines of comparisons that end together do not mix.
    sys.stderr.write("\n  ".join([heading, *their_lines, *our_lines]) + "\n")
    return comparison


def versions(qemu: Emulator) -> str:
    """The versions of the other engines and of the tools, for the report."""
    peers = ", ".join(f"{engine} {emulator.peer_version(engine)}" for engine in engines.NATIVE.values())
    llvm_version = re.findall(r"LLVM version (\d+)", run(llvm("mca"), "--version"))[0]
    return f"One thread; {peers}; QEMU {qemu.version}, llvm-mca {llvm_version}"


def main() -> None:
    args = parse_arguments()
    files = list(dict.fromkeys(file for pattern in args.models for file in models.select(pattern)))
    cores = [core for name, core in CORES.items() if name in (args.core or CORES)]
    qemu = Emulator(models.TARGET / "bench/arm")
    # The figures are counts, so a busy machine does not change them.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        cases = [(model, core) for model in files for core in cores]
        comparisons = list(pool.map(lambda case: compare(args, qemu, *case), cases))

    print(report.tables(comparisons, args.precision, versions(qemu)), end="")
    mean, worst = report.mean_ratio(comparisons), report.worst_ratio(comparisons)
    if mean < args.mean:
        sys.exit(f"the geometric mean, {mean:.3f}, is below {args.mean}")
    if worst < args.worst:
        sys.exit(f"the worst ratio, {worst:.3f}, is below {args.worst}")


if __name__ == "__main__":
    main()
