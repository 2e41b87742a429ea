"""How tensors are pickled and copied."""

import copy
from collections.abc import Callable
from typing import Any

from . import _native
from ._native import Tensor


def reduce(tensor: Tensor) -> tuple[Callable[..., Tensor], tuple[Any, ...]]:
    """The values, dtype, device and `requires_grad`. As in PyTorch, the history and `grad` are left behind."""
    data = None if tensor.device.type == "meta" else bytes(tensor._to_bytes())
    return rebuild, (data, tensor.dtype, tensor.shape, tensor.device, tensor.requires_grad)


def rebuild(
    data: bytes | None, dtype: _native.dtype, shape: tuple[int, ...], device: _native.device, requires_grad: bool
) -> Tensor:
    """The reverse of `reduce`. Pickles name this function, so it must keep its name and its parameters."""
    if data is None:
        return _native.empty(shape, dtype=dtype, device=device).requires_grad_(requires_grad)
    return _native._from_bytes(data, dtype, shape).to(device=device).requires_grad_(requires_grad)


def deep_copy(tensor: Tensor, memo: dict[int, Any]) -> Tensor:
    """A new leaf with the same values, `requires_grad` and `grad`."""
    if not tensor.is_leaf:
        raise RuntimeError("deepcopy: a copy would lose this tensor's history; use clone() or detach()")
    duplicate = tensor.detach().clone().requires_grad_(tensor.requires_grad)
    duplicate.grad = copy.deepcopy(tensor.grad, memo)
    return duplicate
