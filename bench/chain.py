#!/usr/bin/env python3
"""PyTorch's side of `examples/chain.rs`: ten element-wise ops on 16 million values, eagerly and compiled."""

import timeit
from functools import partial

import torch


def chain(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return x.mul(y).add(1.0).relu().mul(0.5).sub(x).abs().add(y).square().neg().maximum(x)


def main() -> None:
    x, y = torch.randn(2, 16_000_000)
    for name, function in [("eagerly", chain), ("compiled", torch.compile(chain))]:
        print(f"{1e3 * min(timeit.repeat(partial(function, x, y), number=1, repeat=10)):.1f} ms {name}")


if __name__ == "__main__":
    main()
