"""Times Inferrite's OpenCL backend beside PyTorch with cuDNN, on one NVIDIA GPU.

    python crates/opencl/examples/against_pytorch.py target/release/inferrite

Needs torch, torchvision and onnx. Both sides are timed from an f32 NCHW input in ordinary host
memory to f32 outputs there. PyTorch replays a CUDA graph with TF32 off, and is given the faster
of its two memory formats and of two ways to upload.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
import torchvision

MODELS = ("resnet50", "mobilenet_v2")
BATCHES = (1, 32)
PRECISIONS = {"f32": torch.float32, "f16": torch.float16}
TOLERANCES = {"f32": 2e-4, "f16": 5e-2}
SECONDS = 0.4  # How long each case is timed for.


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224, generator=torch.Generator().manual_seed(batch))


def network(name: str) -> torch.nn.Module:
    """Seeded random weights, with statistics that keep activations in a trained model's range."""
    torch.manual_seed(0)
    model: torch.nn.Module = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.3, 0.7)
            torch.nn.init.uniform_(module.bias, 0.0, 1.0)
    model(images(4))
    return model.eval()


def export(model: torch.nn.Module, path: Path) -> None:
    torch.onnx.export(
        model,
        (images(1),),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
        dynamo=False,
    )


def median_ms(run: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS / 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def time_pytorch(model: torch.nn.Module, x: torch.Tensor, dtype: torch.dtype) -> float:
    """The least of the median times for each memory format and way to upload, in milliseconds."""
    on_device = x.cuda()
    pinned = x.pin_memory()
    times = []
    for layout in (torch.contiguous_format, torch.channels_last):
        model.to(dtype=dtype, memory_format=layout)
        graph = torch.cuda.CUDAGraph()
        model(on_device.to(dtype, memory_format=layout))
        with torch.cuda.graph(graph):
            y = model(on_device.to(dtype, memory_format=layout)).float()
        for staged in (False, True):

            def run(staged: bool = staged, graph: torch.cuda.CUDAGraph = graph, y: torch.Tensor = y) -> None:
                on_device.copy_(pinned.copy_(x) if staged else x, non_blocking=True)
                graph.replay()
                y.cpu()

            run()
            times.append(median_ms(run))
    return min(times)


def time_inferrite(
    command: list[str], folder: Path, name: str, x: torch.Tensor
) -> tuple[float, torch.Tensor]:
    """The median time and the output."""
    np.savez(folder / "x.npz", x=x.numpy())
    binary, *options = command
    common = [
        str(folder / f"{name}.onnx"),
        "--input",
        str(folder / "x.npz"),
        "--backends",
        "opencl",
        *options,
    ]
    subprocess.run(
        [binary, "run", *common, "--output", folder / "y.npz"], check=True, stdout=subprocess.DEVNULL
    )
    report = subprocess.check_output([binary, "bench", *common, "--seconds", str(SECONDS), "--json"])
    return json.loads(report)["median_ms"], torch.from_numpy(np.load(folder / "y.npz")["y"])


def compare(command: list[str], folder: Path) -> bool:
    """Prints a table, and says whether all outputs agreed."""
    print("| Model | Batch size | Precision | PyTorch ms | Inferrite ms | Speed | Error |")
    print("|---|--:|---|--:|--:|--:|--:|")
    speeds: dict[str, list[float]] = {precision: [] for precision in PRECISIONS}
    agreed = True
    for name in MODELS:
        model = network(name)
        export(model, folder / f"{name}.onnx")
        expected = {batch: model(images(batch)) for batch in BATCHES}
        for precision, dtype in PRECISIONS.items():
            for batch in BATCHES:
                theirs = time_pytorch(model.cuda(), images(batch), dtype)
                ours, y = time_inferrite([*command, "--precision", precision], folder, name, images(batch))
                error = float((y - expected[batch]).norm() / expected[batch].norm())
                agreed &= error <= TOLERANCES[precision]
                speeds[precision].append(theirs / ours)
                figures = f"{theirs:.2f} | {ours:.2f} | {theirs / ours:.2f}x | {error:.0e}"
                print(f"| {name} | {batch} | {precision} | {figures} |", flush=True)
    for precision, ratios in speeds.items():
        print(
            f"{precision}: geometric mean {statistics.geometric_mean(ratios):.2f}x, worst {min(ratios):.2f}x"
        )
    return agreed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", help="the inferrite command")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="more options for it, such as --tune")
    arguments = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        if not compare([arguments.binary, *arguments.options], Path(folder)):
            sys.exit("the outputs differ")


if __name__ == "__main__":
    main()
