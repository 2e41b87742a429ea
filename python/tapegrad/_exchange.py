"""Tensors from and to Python's and NumPy's values."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._native import Tensor


def is_tensor(value: object) -> bool:
    """Whether a value is a tensor."""
    return isinstance(value, Tensor)


def from_numpy(array: NDArray[Any]) -> Tensor:
    """A copy of an array, with its dtype."""
    dtype = getattr(_native, array.dtype.name, None)
    if not isinstance(dtype, _native.dtype):
        raise TypeError(f"from_numpy: there is no tensor of {array.dtype}")
    return _native._from_bytes(array.astype(array.dtype.newbyteorder("="), copy=False).tobytes(), dtype, array.shape)


def tensor(
    data: Any,
    dtype: _native.dtype | None = None,
    device: _native.device | str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A new tensor from a number, nested sequences, an array or a tensor. Python's floats become float32."""
    if isinstance(data, Tensor):
        result = data.detach().clone()
    else:
        result = from_numpy(np.asarray(data))
        if not isinstance(data, np.ndarray | np.generic):
            dtype = _dtype_for_numbers(result, dtype)
    return result.to(device=device, dtype=dtype).requires_grad_(requires_grad)


def to_float32(data: Any) -> Tensor:
    """What `Tensor(data)` makes."""
    if isinstance(data, int):
        raise TypeError("Tensor: PyTorch takes a whole number for a size; call empty(size) or tensor(value)")
    return tensor(data, _native.float32)


def _dtype_for_numbers(numbers: Tensor, wanted: _native.dtype | None) -> _native.dtype | None:
    """The dtype that Python's numbers become. Unlike an array's elements, they never wrap around."""
    if wanted is None:
        return {_native.float64: _native.float32, _native.complex128: _native.complex64}.get(numbers.dtype)
    if not (wanted.is_floating_point or wanted.is_complex or numbers.is_complex() or numbers.is_empty()):
        for extreme in numbers.aminmax():
            _native.full((), extreme.item(), dtype=wanted)  # It refuses a value that overflows.
    return wanted


def to_list(self: Tensor) -> Any:
    """A tensor's elements as nested lists of Python's numbers."""
    return to_numpy(self.float() if self.dtype == _native.bfloat16 else self).tolist()


def to_numpy(self: Tensor) -> NDArray[Any]:
    """A copy of a tensor as an array."""
    if self.dtype == _native.bfloat16:
        raise TypeError("numpy: NumPy has no bfloat16; convert the tensor with float() first")
    return np.frombuffer(self._to_bytes(), self.dtype.name).reshape(self.shape)
