#!/usr/bin/env python3
"""Records PyTorch's results for the op table in `crates/autograd/tests/autograd/table`.

It asks the table for its cases, which are inputs and a Python function each, and writes what PyTorch returns to
`recording.txt`. The tests read that file, and need no Python. `harness/recording.rs` describes the format.
It needs the packages `torch`, `numpy` and `gguf`.
"""

import functools
import os
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

ROOT = Path(__file__).parent.parent
RECORDING = ROOT / "crates/autograd/tests/autograd/table/recording.txt"

NO_GRADIENT = "gradient none"
# How PyTorch says that it has no derivative.
REFUSAL = re.compile("derivative for .* not implemented|not differentiable|not support automatic differentiation")

DTYPES = {
    "Bool": torch.bool,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "Complex64": torch.complex64,
    "Complex128": torch.complex128,
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


# The twins of the table's own helper functions, and what PyTorch has no function for.


def general(x: Tensor) -> Tensor:
    """A well-conditioned matrix with a distinct spectrum."""
    rows, columns = x.shape[-2:]
    return x * 0.3 + torch.eye(rows, columns).flip(0) * (torch.arange(columns) + 2)


def definite(x: Tensor) -> Tensor:
    return general(x) @ general(x).mH


def sparse(values: Tensor) -> Tensor:
    """A 3 by 2 matrix with an empty row, and with entries that are out of order and repeat."""
    return torch.sparse_coo_tensor([[2, 0, 2, 2], [1, 0, 1, 0]], values, (3, 2))


def quantized_weight(format: str) -> tuple[Tensor, Tensor]:
    """The blocks that GGML's reference code makes of a fixed matrix, and the values that they stand for."""
    kind = gguf.GGMLQuantizationType[format]
    blocks = gguf.quantize((np.sin(np.arange(96)) / 4).astype(np.float32).reshape(3, 32), kind)
    return torch.tensor(blocks), torch.tensor(gguf.dequantize(blocks, kind))


def lstm(x: Tensor, state: tuple[Tensor, Tensor] | None = None, **weights: Tensor) -> list[Tensor]:
    """One layer of `nn.LSTM` with the given weights. A missing bias is zero."""
    gates, features = weights["weight_ih"].shape
    projected = weights["weight_hr"].shape[0] if "weight_hr" in weights else 0
    layer = torch.nn.LSTM(features, gates // 4, proj_size=projected, dtype=x.dtype)
    weights = {"bias_ih": x.new_zeros(gates), "bias_hh": x.new_zeros(gates), **weights}
    parameters = {f"{name}_l0": weight for name, weight in weights.items()}
    first = (state[0][None], state[1][None]) if state else None
    output, (h_n, c_n) = torch.func.functional_call(layer, parameters, (x, first))
    return [output, h_n[0], c_n[0]]


def reversed_lstm(x: Tensor, lengths: list[int], **weights: Tensor) -> list[Tensor]:
    """Runs each sequence of the batch backwards from its own end."""
    runs = [lstm(x[:length, item, None].flip(0), None, **weights) for item, length in enumerate(lengths)]
    outputs, h_n, c_n = zip(*runs, strict=True)
    padded = torch.nn.utils.rnn.pad_sequence([output[:, 0].flip(0) for output in outputs])
    return [padded, torch.cat(h_n), torch.cat(c_n)]


def gru(x: Tensor, state: Tensor | None = None, **weights: Tensor) -> list[Tensor]:
    """One layer of `nn.GRU` with the given weights."""
    gates, features = weights["weight_ih"].shape
    layer = torch.nn.GRU(features, gates // 3, bias="bias_ih" in weights, dtype=x.dtype)
    parameters = {f"{name}_l0": weight for name, weight in weights.items()}
    output, h_n = torch.func.functional_call(layer, parameters, (x, None if state is None else state[None]))
    return [output, h_n[0]]


def inter_area(x: Tensor, scale: float) -> Tensor:
    """OpenCV's `INTER_AREA` when it shrinks: each pixel is weighted by how much of it an output covers."""

    def weights(size: int) -> Tensor:
        edges = (torch.arange(int(size * scale) + 1, dtype=x.dtype) / scale)[:, None]
        covered = (edges - torch.arange(size)).clamp(0, 1).diff(dim=0)
        # OpenCV keeps the weights in f32.
        return (covered / covered.sum(1, keepdim=True)).float().to(x.dtype)

    return weights(x.shape[-2]) @ x @ weights(x.shape[-1]).T


def pivoted_cholesky(a: Tensor, rank: int) -> Tensor:
    """The lower factor of the first `rank` pivots, each the largest diagonal element that remains."""
    order, columns = [], []
    for _ in range(rank):
        pivot = int(a.diagonal().real.argmax())
        column = a[:, pivot] / a[pivot, pivot].real.sqrt()
        a = a - column.outer(column.conj())
        order.append(pivot)
        columns.append(column)
    order += [row for row in range(len(a)) if row not in order]
    return F.pad(torch.stack(columns, 1)[order], (0, len(a) - rank))


def by_parts(function: Callable[..., Any], x: Tensor, *arguments: Any) -> Any:
    """Extends a linear function of real tensors to complex ones."""
    if x.is_complex():
        return torch.complex(function(x.real, *arguments), function(x.imag, *arguments))
    return function(x, *arguments)


def with_derivative(function: Callable[..., Any], derivative: Callable[..., Any], x: Tensor) -> Any:
    """An element-wise function whose gradient comes from `derivative`."""
    if not x.requires_grad:
        return function(x)
    return function(x.detach()) + (x - x.detach()) * derivative(x.detach())


def by_differences(function: Callable[..., Any], a: Tensor, x: Tensor) -> Any:
    """An element-wise function of two operands, whose gradient in the first comes from central differences."""
    step = 3e-4
    near, far = (function(a.detach() + k * step, x) - function(a.detach() - k * step, x) for k in (1, 2))
    return function(a.detach(), x) + (a - a.detach()) * ((8 * near - far) / (12 * step)).detach()


HELPERS = [
    general, definite, sparse, quantized_weight, lstm, reversed_lstm, gru, inter_area, pivoted_cholesky, by_parts,
    with_derivative, by_differences,
]  # fmt: skip

# The names that a row's function can use. Where several modules have a name, the last one wins.
NAMES: dict[str, Any] = {
    **{
        name: value
        for module in [torch, F, torch.special, torch.fft, torch.linalg]
        for name, value in vars(module).items()
        # `torch.range`, `torch.int` and the like would hide Python's own.
        if not name.startswith("_") and name not in ("range", "int", "float", "bool")
    },
    **{"torch": torch, "F": F, "np": np, "aten": torch.ops.aten, "partial": functools.partial},
    **{helper.__name__: helper for helper in HELPERS},
}


def parse_tensor(line: str) -> Tensor:
    head, _, numbers = line.partition("]")
    dtype_name, _, sizes = head.removeprefix("input ").partition(" [")
    dtype = DTYPES[dtype_name]
    shape = [int(size) for size in sizes.split(",") if size]
    values = torch.tensor([float(number) for number in numbers.split()], dtype=torch.float64)
    if dtype.is_complex:
        values = torch.complex(values[0::2], values[1::2])
    return values.reshape(shape).to(dtype)


def format_tensor(role: str, tensor: Tensor) -> str:
    # A copy holds real elements, where a lazy conjugate or a gradient known to be zero does not.
    tensor = tensor.detach().clone()
    parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    # Eight digits hold an f32 to well within the tests' tolerance, and twelve an f64.
    digits = 8 if parts.dtype == torch.float32 else 12
    numbers = [f"{number:.{digits}g}" for number in parts.flatten().tolist()]
    return " ".join([role, DTYPE_NAMES[tensor.dtype], str(list(tensor.shape)), *numbers])


def leaves(result: Any) -> list[Tensor]:
    """The tensors in nested lists and tuples. A number or a NumPy array becomes a tensor."""
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [torch.as_tensor(result)]


def gradient_line(function: Callable[..., Any], inputs: list[Tensor], position: int) -> str:
    """The gradient of one input, if PyTorch has it. `harness/mod.rs` uses the same seeds."""
    inputs = [x.clone() for x in inputs]
    target = inputs[position].requires_grad_()
    try:
        outputs = [output for output in leaves(function(*inputs)) if output.requires_grad]
        if not outputs:
            return NO_GRADIENT
        seeds = [(torch.arange(y.numel()) * 5 % 13 / 8 - 0.625).reshape(y.shape).to(y.dtype) for y in outputs]
        return format_tensor("gradient", torch.autograd.grad(outputs, target, seeds, materialize_grads=True)[0])
    except RuntimeError as error:
        if REFUSAL.search(str(error)):
            return NO_GRADIENT
        raise


def record(heading: str, input_lines: list[str]) -> str:
    *_, compared, source = heading.split(" | ", maxsplit=4)
    function = eval(source, NAMES)
    inputs = [parse_tensor(line) for line in input_lines]
    lines = [format_tensor("output", output) for output in leaves(function(*(x.clone() for x in inputs)))]
    if compared == "values and gradients":
        lines += [gradient_line(function, inputs, position) for position in range(len(inputs))]
    return "\n".join([heading, *lines])


def ask_for_cases() -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cases.txt"
        command = ["cargo", "test", "--quiet", "--test", "autograd", "the_recording_matches_the_rows"]
        subprocess.run(command, cwd=ROOT, env={**os.environ, "TAPEGRAD_CASES": str(path)}, check=True)
        return path.read_text()


def main() -> None:
    torch.set_num_threads(1)
    # PyTorch warns of deprecated functions and of empty inputs, which the table calls on purpose.
    warnings.simplefilter("ignore")
    blocks = [f"# Written by scripts/record_ops.py with PyTorch {torch.__version__}."]
    failures = []
    for case in sorted(set(ask_for_cases().strip().split("\n\n"))):
        heading, *input_lines = case.splitlines()
        try:
            blocks.append(record(heading, input_lines))
        except Exception as error:
            failures.append(f"{heading}\n    {error!r}")
    RECORDING.write_text("\n\n".join(blocks) + "\n")
    print(f"Recorded {len(blocks) - 1} cases in {RECORDING.relative_to(ROOT)}.")
    if failures:
        sys.exit("PyTorch could not run these:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
