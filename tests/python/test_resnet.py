"""ResNet-18 with its published weights, exported by PyTorch, against PyTorch."""

import io

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn

import fusile


def convolution(inputs, outputs, size, stride):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3, 1)
        self.downsample = nn.Sequential(*convolution(inputs, outputs, 1, 2) if stride > 1 else ())

    def forward(self, x):
        y = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(y)) + self.downsample(x)).relu()


def resnet18():
    net = nn.Sequential()
    net.conv1, net.bn1 = convolution(3, 64, 7, 2)
    net.relu, net.pool = nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    for layer, width in enumerate([64, 128, 256, 512], 1):
        blocks = Block(max(width // 2, 64), width), Block(width, width)
        net.add_module(f"layer{layer}", nn.Sequential(*blocks))
    net.mean, net.flatten, net.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    net.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return net.eval()


def as_onnx(net, image, **options):
    file = io.BytesIO()
    torch.onnx.export(
        net, (torch.as_tensor(image),), file, input_names=["x"], dynamo=False, **options
    )
    return file.getvalue()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("folds_batch_norm", [True, False])
def test_logits_agree(folds_batch_norm):
    net = resnet18()
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    model = as_onnx(net, image, do_constant_folding=folds_batch_norm)
    operators = {node.op_type for node in onnx.load_from_string(model).graph.node}
    assert ("BatchNormalization" in operators) != folds_batch_norm

    [logits] = fusile.load(model).run({"x": image}).values()
    np.testing.assert_allclose(logits, net(image).detach().numpy(), atol=1e-4, rtol=0)
