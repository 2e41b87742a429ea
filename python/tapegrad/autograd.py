"""Gradients, as in `torch.autograd`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from . import _native
from ._native import Tensor


@contextmanager
def _recording(enabled: bool) -> Iterator[None]:
    outer = _native._set_grad_enabled(enabled)
    try:
        yield
    finally:
        _native._set_grad_enabled(outer)


def no_grad() -> AbstractContextManager[None]:
    """A context, or a decorator, in which this thread's ops are not recorded."""
    return _recording(False)


def enable_grad() -> AbstractContextManager[None]:
    """A context, or a decorator, that undoes `no_grad`."""
    return _recording(True)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` is touched."""
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    inputs = [inputs] if isinstance(inputs, Tensor) else inputs
    seeds = [grad_outputs] if isinstance(grad_outputs, Tensor) else grad_outputs or [None] * len(outputs)
    for output, seed in zip(outputs, seeds, strict=True):
        if seed is None and output.numel() != 1:
            raise RuntimeError(f"grad: an output of shape {output.shape} needs its entry in grad_outputs")
    filled = [_native.ones_like(y) if seed is None else seed for y, seed in zip(outputs, seeds, strict=True)]
    found = _native._grad(outputs, filled, inputs, retain_graph, create_graph)
    unused = [index for index, gradient in enumerate(found) if gradient is None]
    if unused and not allow_unused:
        raise RuntimeError(f"grad: the outputs do not depend on input {unused[0]}; allow_unused=True gives None")
    return tuple(found)
