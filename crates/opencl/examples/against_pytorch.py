"""Times Inferrite's OpenCL backend beside PyTorch with cuDNN and cuBLAS, on one NVIDIA GPU.

    python crates/opencl/examples/against_pytorch.py target/release/inferrite

Needs torch, torchvision, transformers and onnx. Both sides are timed from an input in ordinary host memory to
f32 outputs there. PyTorch replays a CUDA graph with TF32 off and batch norm folded into the convolutions, and
is given the faster of its two memory formats and of two ways to upload.
"""

import argparse
import copy
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from torch.fx.experimental.optimization import fuse

PRECISIONS = {"f32": torch.float32, "f16": torch.float16}
TOLERANCES = {"f32": 2e-4, "f16": 5e-2}
SECONDS = 0.4  # How long each case is timed for.


def images(batch: int) -> torch.Tensor:
    return torch.randn(batch, 3, 224, 224, generator=torch.Generator().manual_seed(batch))


def tokens(batch: int) -> torch.Tensor:
    return torch.randint(30_000, (batch, 128), generator=torch.Generator().manual_seed(batch))


def convolutional(name: str) -> torch.nn.Module:
    """Gives its batch norms statistics that keep activations in a trained model's range, and folds them."""
    model: torch.nn.Module = torchvision.models.get_model(name)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.3, 0.7)
            torch.nn.init.uniform_(module.bias, 0.0, 1.0)
    model(images(4))
    folded: torch.nn.Module = fuse(model.eval())
    return folded


def vision_transformer() -> torch.nn.Module:
    model: torch.nn.Module = torchvision.models.vit_b_16()
    # The classifier starts as zeros, which would hide every error.
    torch.nn.init.normal_(model.get_parameter("heads.head.weight"), std=0.02)
    return model


class Bert(torch.nn.Module):
    """Six layers of BERT-base, from tokens to their hidden states."""

    def __init__(self) -> None:
        super().__init__()
        config = transformers.BertConfig(num_hidden_layers=6)
        self.encoder = transformers.BertModel(config, add_pooling_layer=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        states: torch.Tensor = self.encoder(x).last_hidden_state
        return states


@dataclass
class Network:
    name: str
    build: Callable[[], torch.nn.Module]
    inputs: Callable[[int], torch.Tensor]
    batches: tuple[int, ...]


NETWORKS = (
    Network("ResNet-50", partial(convolutional, "resnet50"), images, (1, 32)),
    Network("MobileNetV2", partial(convolutional, "mobilenet_v2"), images, (1, 32)),
    Network("DenseNet-121", partial(convolutional, "densenet121"), images, (1, 16)),
    Network("ViT-B", vision_transformer, images, (1, 16)),
    Network("BERT-6", Bert, tokens, (1, 16)),
)


def export(model: torch.nn.Module, x: torch.Tensor, path: Path) -> None:
    # PyTorch's fused attention layer, which it is timed with, has no ONNX form.
    torch.backends.mha.set_fastpath_enabled(False)
    torch.onnx.export(
        model,
        (x,),
        path,
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "batch"}, "y": {0: "batch"}},
        dynamo=False,
    )
    torch.backends.mha.set_fastpath_enabled(True)


def median_ms(run: Callable[[], object]) -> float:
    times: list[float] = []
    while sum(times) < SECONDS / 2:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def time_pytorch(model: torch.nn.Module, x: torch.Tensor, dtype: torch.dtype) -> float:
    """The least of the median times for each memory format and way to upload, in milliseconds."""
    model = copy.deepcopy(model).cuda()
    on_device = x.cuda()
    pinned = x.pin_memory()
    is_image = x.is_floating_point()
    times = []
    for layout in (torch.contiguous_format, torch.channels_last) if is_image else (torch.contiguous_format,):
        model.to(dtype=dtype, memory_format=layout)
        convert = partial(on_device.to, dtype if is_image else x.dtype, memory_format=layout)
        graph = torch.cuda.CUDAGraph()
        model(convert())
        with torch.cuda.graph(graph):
            y = model(convert()).float()
        for staged in (False, True):

            def run(staged: bool = staged, graph: torch.cuda.CUDAGraph = graph, y: torch.Tensor = y) -> None:
                on_device.copy_(pinned.copy_(x) if staged else x, non_blocking=True)
                graph.replay()
                y.cpu()

            run()
            times.append(median_ms(run))
    return min(times)


def time_inferrite(command: list[str], model: Path, x: torch.Tensor) -> tuple[float, torch.Tensor]:
    """The median time and the output."""
    inputs, outputs = model.with_name("x.npz"), model.with_name("y.npz")
    np.savez(inputs, x=x.numpy())
    binary, *options = command
    common = [str(model), "--input", str(inputs), "--backends", "opencl", *options]
    subprocess.run([binary, "run", *common, "--output", outputs], check=True, stdout=subprocess.DEVNULL)
    report = subprocess.check_output([binary, "bench", *common, "--seconds", str(SECONDS), "--json"])
    return json.loads(report)["median_ms"], torch.from_numpy(np.load(outputs)["y"])


def compare(command: list[str], folder: Path) -> bool:
    """Prints a table, and says whether all outputs agreed."""
    print("| Model | Batch size | Precision | PyTorch ms | Inferrite ms | Speed | Error |")
    print("|---|--:|---|--:|--:|--:|--:|")
    speeds: dict[str, list[float]] = {precision: [] for precision in PRECISIONS}
    agreed = True
    path = folder / "model.onnx"
    for network in NETWORKS:
        torch.manual_seed(0)
        model = network.build().eval()
        export(model, network.inputs(2), path)
        for batch in network.batches:
            x = network.inputs(batch)
            expected = model(x)
            for precision, dtype in PRECISIONS.items():
                theirs = time_pytorch(model, x, dtype)
                ours, y = time_inferrite([*command, "--precision", precision], path, x)
                error = float((y - expected).norm() / expected.norm())
                agreed &= error <= TOLERANCES[precision]
                speeds[precision].append(theirs / ours)
                figures = f"{theirs:.2f} | {ours:.2f} | {theirs / ours:.2f}x | {error:.0e}"
                print(f"| {network.name} | {batch} | {precision} | {figures} |", flush=True)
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
