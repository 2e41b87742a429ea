#!/usr/bin/env python3
"""Runs the PyTorch script of compare.py with each forward pass and loss under autocast.

torch_autocast.py bfloat16 path/to/torch_steps.py [ITS ARGUMENTS ...]
"""

import runpy
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch


def lowered(build: Callable[[], Any], dtype: Any) -> Any:
    net, x, loss_of = build()
    scope = torch.autocast(x.device.type, dtype)
    net.forward = scope(net.forward)
    return net, x, scope(loss_of)


def main() -> None:
    dtype, sys.argv = getattr(torch, sys.argv[1]), sys.argv[2:]
    script = runpy.run_path(sys.argv[0])
    script["WORKLOADS"].update({name: partial(lowered, build, dtype) for name, build in script["WORKLOADS"].items()})
    script["main"]()


if __name__ == "__main__":
    main()
