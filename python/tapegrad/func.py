"""Function transforms, as in `torch.func`. They take tensors, and tuples, lists, dicts and trees of them."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from . import _native
from ._native import Tensor

_Function = Callable[..., Any]
_Argnums = int | tuple[int, ...]


def _map(function: Callable[[Tensor], Any], value: Any) -> Any:
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, tuple | list):
        items = [_map(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if hasattr(value, "items"):
        return type(value)({key: _map(function, item) for key, item in sorted(value.items())})
    return value


def _leaves(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _map(lambda leaf: found.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return found


def _refill(value: Any, leaves: Sequence[Any]) -> Any:
    supply: Iterator[Any] = iter(leaves)
    return _map(lambda _: next(supply), value)


class _Flat:
    """`function(*args)` as a function of a list of tensors. It remembers the structure of the result."""

    def __init__(self, function: _Function, args: tuple[Any, ...], has_aux: bool = False) -> None:
        self.function, self.args, self.has_aux = function, args, has_aux
        self.result: Any = None

    def __call__(self, leaves: Sequence[Tensor]) -> list[Tensor]:
        result = self.function(*_refill(self.args, leaves))
        self.result = tuple(result) if self.has_aux else (result,)
        return _leaves(self.result)


def jvp(func: _Function, primals: tuple[Any, ...], tangents: tuple[Any, ...], *, has_aux: bool = False) -> Any:
    """The result of `func(*primals)`, and its derivative in the direction `tangents`."""
    flat = _Flat(func, primals, has_aux)
    outputs, derivatives = _native._jvp(flat, _leaves(primals), _leaves(tangents))
    result, *aux = _refill(flat.result, outputs)
    return result, _refill(result, derivatives), *aux


def vjp(func: _Function, *primals: Any, has_aux: bool = False) -> Any:
    """The result of `func(*primals)`, and the map from its gradient to those of `primals`."""
    flat = _Flat(func, primals, has_aux)
    outputs, pullback = _native._vjp(flat, _leaves(primals))
    result, *aux = _refill(flat.result, outputs)

    def pull_back(gradients: Any) -> Any:
        return _refill(primals, pullback(_leaves((gradients, _map(_native.zeros_like, aux)))))

    return result, pull_back, *aux


def vmap(
    func: _Function,
    in_dims: int | tuple[int | None, ...] = 0,
    out_dims: int | tuple[int, ...] = 0,
    randomness: Literal["error", "same", "different"] = "error",
) -> _Function:
    """`func` over one dimension of each argument, without a loop. An argument whose dim is `None` is shared."""

    def moved(value: Any, source: int, destination: int) -> Any:
        return _map(lambda leaf: leaf.movedim(source, destination), value)

    def mapped(*args: Any, **kwargs: Any) -> Any:
        dims = (in_dims,) * len(args) if isinstance(in_dims, int) else in_dims
        batch = tuple(None if dim is None else moved(arg, dim, 0) for arg, dim in zip(args, dims, strict=True))

        def on_items(*items: Any) -> Any:
            return func(*(arg if item is None else item for arg, item in zip(args, items, strict=True)), **kwargs)

        flat = _Flat(on_items, batch)
        outputs = _native._vmap(flat, _leaves(batch), randomness)
        (result,) = _refill(flat.result, outputs)
        if isinstance(out_dims, int):
            return moved(result, 0, out_dims)
        return tuple(moved(item, 0, dim) for item, dim in zip(result, out_dims, strict=True))

    return mapped


def _varying(
    func: _Function, argnums: _Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[_Function, Any]:
    """`func` as a function of one value, the argument or the tuple of arguments at `argnums`, and that value."""
    positions = (argnums,) if isinstance(argnums, int) else argnums

    def partial(value: Any) -> Any:
        full = list(args)
        for position, item in zip(positions, (value,) if isinstance(argnums, int) else value, strict=True):
            full[position] = item
        return func(*full, **kwargs)

    return partial, args[argnums] if isinstance(argnums, int) else tuple(args[position] for position in positions)


def grad_and_value(func: _Function, argnums: _Argnums = 0, has_aux: bool = False) -> _Function:
    """The function that gives the gradient of `func`, which returns one number, and what `func` returns."""

    def both(*args: Any, **kwargs: Any) -> Any:
        loss, pull_back, *aux = vjp(*_varying(func, argnums, args, kwargs), has_aux=has_aux)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise RuntimeError(f"grad: the function must give one number, not {loss}")
        return pull_back(_native.ones_like(loss))[0], (loss, *aux) if has_aux else loss

    return both


def grad(func: _Function, argnums: _Argnums = 0, has_aux: bool = False) -> _Function:
    """The function that gives the gradient of `func`, which returns one number."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        found, value = grad_and_value(func, argnums, has_aux)(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def _along_basis(product: _Function, structure: Any, index: int, dim: int) -> Any:
    """`product` of each unit vector in one leaf of `structure`, with that leaf's shape at `dim` of every result."""
    leaves = _leaves(structure)
    leaf = leaves[index]

    def one(unit: Tensor) -> Any:
        return product(_refill(structure, [unit if i == index else x.new_zeros(x.shape) for i, x in enumerate(leaves)]))

    basis = _native.eye(leaf.numel(), dtype=leaf.dtype, device=leaf.device).reshape(leaf.numel(), *leaf.shape)
    stacked = vmap(one, out_dims=dim, randomness="same")(basis)
    return _map(lambda x: x.reshape(leaf.shape + x.shape[1:] if dim == 0 else x.shape[:-1] + leaf.shape), stacked)


def jacrev(func: _Function, argnums: _Argnums = 0, *, has_aux: bool = False) -> _Function:
    """The function that gives the Jacobian of `func` by reverse mode."""

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        result, pull_back, *aux = vjp(*_varying(func, argnums, args, kwargs), has_aux=has_aux)
        rows = [_along_basis(pull_back, result, index, 0)[0] for index in range(len(_leaves(result)))]
        return (_refill(result, rows), *aux) if has_aux else _refill(result, rows)

    return jacobian


def jacfwd(func: _Function, argnums: _Argnums = 0) -> _Function:
    """The function that gives the Jacobian of `func` by forward mode."""

    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, x = _varying(func, argnums, args, kwargs)
        columns = [_along_basis(lambda v: jvp(partial, (x,), (v,))[1], x, i, -1) for i in range(len(_leaves(x)))]
        return _refill(columns[0], [_refill(x, blocks) for blocks in zip(*map(_leaves, columns), strict=True)])

    return jacobian


def hessian(func: _Function, argnums: _Argnums = 0) -> _Function:
    """The function that gives the second derivatives of `func`."""
    return jacfwd(jacrev(func, argnums), argnums)
