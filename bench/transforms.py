#!/usr/bin/env python3
"""Times per-sample gradients through `torch.func`, as `examples/transforms.rs per-sample` does for tapegrad."""

import statistics
import timeit

import torch
from torch import Tensor, nn

net = nn.Sequential(
    nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
    nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2),
    nn.Flatten(), nn.Linear(1568, 10),
)  # fmt: skip


def loss(params: dict[str, Tensor], x: Tensor, label: Tensor) -> Tensor:
    return nn.functional.cross_entropy(torch.func.functional_call(net, params, x), label)


mapped = torch.func.vmap(torch.func.grad(loss), in_dims=(None, 0, 0))
weights = {name: param.detach() for name, param in net.named_parameters()}
batch = torch.randn(64, 1, 1, 28, 28), torch.randint(10, (64, 1))
times = timeit.repeat(lambda: mapped(weights, *batch), number=1, repeat=44)[3:]
print(f"{1e3 * statistics.median(times):.2f} ms")
