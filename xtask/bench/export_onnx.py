"""Exports published ImageNet weights with PyTorch. Usage: export_onnx.py NETWORK TARGET"""

import sys

import timm
import torch
from transformers import ViTForImageClassification

TIMM = {
    "mobilenet_v2": "mobilenetv2_100.ra_in1k",
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
}


class Vit(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vit = ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.vit(images).logits


network, target = sys.argv[1:]
model = Vit() if network == "vit_base" else timm.create_model(TIMM[network], pretrained=True)

# The TorchScript exporter, which made most published files.
torch.onnx.export(
    model.eval(),
    (torch.zeros(2, 3, 224, 224),),
    target,
    dynamo=False,
    opset_version=17,
    input_names=["input"],
    output_names=["logits"],
    dynamic_axes={"input": {0: "batch"}, "logits": {0: "batch"}},
)
