#!/usr/bin/env python3
"""Runs the PyTorch script of compare.py with a choice of precision, and with the two steps that are sized for a GPU.

torch_extras.py f32|tf32|bf16|f16 path/to/torch_steps.py [ITS ARGUMENTS ...]
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn

AUTOCAST = {"bf16": torch.bfloat16, "f16": torch.float16}
Script = dict[str, Any]


def gpt2(script: Script) -> Any:
    vocabulary, width, length, batch = 50_304, 768, 1024, 16
    net = script["Gpt"]()
    net.tokens = nn.Embedding(vocabulary, width)
    net.positions = nn.Parameter(torch.randn(length, width))
    blocks = (script["Block"](width, 12) for _ in range(12))
    net.body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, vocabulary, bias=False))
    return net, torch.randint(vocabulary, (batch, length)), script["classify"](batch * length, vocabulary)


def resnet50(script: Script) -> Any:
    conv_norm = script["conv_bn"]
    net = nn.Sequential(conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
    channels = 64
    for width, count, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in [first_stride] + [1] * (count - 1):
            block = script["Residual"](1, 1)
            narrow = [conv_norm(channels, width, 1), nn.ReLU(), conv_norm(width, width, 3, stride), nn.ReLU()]
            block.body = nn.Sequential(*narrow, conv_norm(width, 4 * width, 1))
            block.skip = nn.Identity() if channels == 4 * width else conv_norm(channels, 4 * width, 1, stride)
            net.append(block)
            channels = 4 * width
    net.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)])
    return net, torch.randn(128, 3, 224, 224), script["classify"](128, 1000)


def lowered(build: Callable[[], Any], dtype: Any) -> Any:
    net, x, loss_of = build()
    scope = torch.autocast(x.device.type, dtype)
    net.forward = scope(net.forward)
    return net, x, scope(loss_of)


def main() -> None:
    precision, sys.argv = sys.argv[1], sys.argv[2:]
    # PyTorch's default lets convolutions use TF32, but not products.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
    script = runpy.run_path(sys.argv[0])
    steps = script["WORKLOADS"]
    steps.update({build.__name__: partial(build, script) for build in (gpt2, resnet50)})
    if precision in AUTOCAST:
        steps.update({name: partial(lowered, build, AUTOCAST[precision]) for name, build in steps.items()})
    script["main"]()


if __name__ == "__main__":
    main()
