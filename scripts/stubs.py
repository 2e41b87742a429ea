#!/usr/bin/env python3
"""Writes the Python package's type stubs from the tables of bindings. With `--check`, fails if they are out of date."""

import keyword
import sys
from collections import defaultdict
from pathlib import Path

from tapegrad import _native

PACKAGE = Path(__file__).parent.parent / "python" / "tapegrad"
SUBMODULES = {"functional": "nn/functional", "linalg": "linalg", "special": "special", "fft": "fft"}

HEAD = """\
# Written by scripts/stubs.py.
# fmt: off
# mypy: ignore-errors
from builtins import bool as _bool, complex as _complex, float as _float, int as _int
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, TypeAlias, overload

_Number: TypeAlias = _bool | _int | _float | _complex
"""

IMPORTS = "from tapegrad._native import Generator, Tensor, device as _device, dtype as _dtype\n"

# What is written in PyO3 directly, and so is in no table. It ends inside the class `Tensor`.
NATIVE = """
from numpy.typing import NDArray

class dtype:
    name: str
    itemsize: _int
    is_floating_point: _bool
    is_complex: _bool

class device:
    type: str
    def __init__(self, name: str) -> None: ...

_dtype: TypeAlias = dtype
_device: TypeAlias = device

class Generator:
    def __init__(self, device: device | str | None = ...) -> None: ...
    def manual_seed(self, seed: _int) -> Generator: ...
    def initial_seed(self) -> _int: ...
    def get_state(self) -> list[_int]: ...
    def set_state(self, state: Sequence[_int]) -> Generator: ...

def is_grad_enabled() -> _bool: ...
def from_dlpack(source: Any) -> Tensor: ...
def cuda_libraries() -> str: ...
def _add_cuda_folder(folder: str) -> None: ...
def _set_grad_enabled(enabled: _bool) -> _bool: ...
def _namespace(name: str) -> dict[str, Any]: ...
def _signatures() -> list[tuple[str, str, list[str], str]]: ...
def _from_bytes(bytes: bytes, dtype: dtype, shape: Sequence[_int]) -> Tensor: ...
def _grad(outputs: Sequence[Tensor], gradients: Sequence[Tensor], inputs: Sequence[Tensor],
          retain_graph: _bool | None, create_graph: _bool) -> list[Tensor | None]: ...
def _jvp(function: Callable[..., Any], x: Sequence[Tensor], tangent: Sequence[Tensor]) -> Any: ...
def _vjp(function: Callable[..., Any], x: Sequence[Tensor]) -> Any: ...
def _vmap(function: Callable[..., Any], x: Sequence[Tensor], randomness: str) -> Any: ...

class QTensor:
    shape: tuple[_int, ...]
    ndim: _int
    format: str
    def __init__(self, blocks: Tensor, format: str) -> None: ...
    def blocks(self) -> Tensor: ...
    def dequantize(self) -> Tensor: ...
    def matmul_t(self, x: Tensor) -> Tensor: ...

class Tensor:
    grad: Tensor | None
    requires_grad: _bool
    is_leaf: _bool
    def __init__(self, data: Any) -> None: ...
    def quantize(self, format: str) -> QTensor: ...
    def requires_grad_(self, requires_grad: _bool = ...) -> Tensor: ...
    def detach_(self) -> Tensor: ...
    def backward(self, gradient: Tensor | None = ..., retain_graph: _bool | None = ...,
                 create_graph: _bool = ...) -> None: ...
    def numpy(self) -> NDArray[Any]: ...
    def tolist(self) -> Any: ...
    def to_torch(self) -> Any: ...
    def __array__(self, dtype: Any = ..., copy: _bool | None = ...) -> NDArray[Any]: ...
    def __dlpack__(self, **request: Any) -> Any: ...
    def __dlpack_device__(self) -> tuple[_int, _int]: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    def _to_bytes(self) -> bytearray: ...
"""


def declare(name: str, parameters: list[str], returns: str, method: bool) -> str:
    declared, defaults = ["self"] * method, False
    for parameter in parameters[method:]:
        label, _, kind = parameter.partition(": ")
        defaults = (defaults or kind.endswith("...")) and not label.startswith("*")
        default = " = ..." if defaults and not kind.endswith("...") else ""
        declared.append(f"{label}{'_' * keyword.iskeyword(label)}: {kind}{default}")
    if not method:
        declared += ["*"] * all("*" not in item for item in declared) + ["out: Any = ...", "requires_grad: _bool = ..."]
    return f"def {name}({', '.join(declared)}) -> {returns}: ..."


def stubs() -> dict[Path, str]:
    overloads: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for home, name, parameters, returns in _native._signatures():
        if home == "property":
            overloads["Tensor", name].append(f"{name}: {returns}")
        else:
            overloads[home, name].append(declare(name, parameters, returns, method=home == "Tensor"))
    bodies: defaultdict[str, str] = defaultdict(str)
    for (home, _), lines in sorted(overloads.items()):
        indent = "    " * (home == "Tensor")
        bodies[home] += "".join(f"{indent}@overload\n" * (len(lines) > 1) + f"{indent}{line}\n" for line in lines)
    dtypes = "".join(f"{name}: _dtype\n" for name, value in vars(_native).items() if isinstance(value, _native.dtype))
    files = {f"{path}.pyi": HEAD + IMPORTS + bodies[home] for home, path in SUBMODULES.items()}
    files["_native.pyi"] = f"{HEAD}{NATIVE}{bodies['Tensor']}\n{dtypes}\n{bodies['tapegrad']}"
    return {PACKAGE / name: text for name, text in files.items()}


def main() -> None:
    for path, text in stubs().items():
        if "--check" not in sys.argv:
            path.write_text(text)
        elif path.read_text() != text:
            sys.exit(f"{path} is out of date: run scripts/stubs.py")


if __name__ == "__main__":
    main()
