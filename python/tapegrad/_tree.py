"""Nested dictionaries of tensors."""

from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping
from functools import partial
from typing import Any, Literal

from . import _native
from ._exchange import tensor
from ._native import Tensor

_Join = Literal["strict", "inner", "left", "outer"]
# Without a `dim`, these reduce the whole tree to one number.
_REDUCTIONS = {
    *"sum nansum mean nanmean prod var std var_mean std_mean norm vector_norm all any count_nonzero".split(),
    *"max min amax amin aminmax argmax argmin median nanmedian quantile nanquantile".split(),
}
# These give one answer for the whole tree.
_COMPARISONS = {"allclose", "equal"}
_BINARY = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()


class Tree:
    """A nested dictionary whose children are also attributes. Every op and method of a tensor applies to each leaf.

    A reduction without a `dim` covers the whole tree, unless it is given `reduce=False`. `masked_select` takes
    `reduce=True` to join its leaves into one vector. An op with several results gives a tree for each.
    """

    _children: dict[str, Any]

    def __init__(self, children: "Mapping[str, Any] | Tree | None" = None, /, **more: Any) -> None:
        object.__setattr__(self, "_children", {})
        for path, child in (*({} if children is None else children).items(), *more.items()):
            self[path] = child

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return lift(Tensor.__getitem__, (self, key), {})
        head, _, rest = key.partition(".")
        return self._children[head][rest] if rest else self._children[head]

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, str):
            lift(Tensor.__setitem__, (self, key, value), {})
        elif "." in key:
            head, _, rest = key.partition(".")
            self._children.setdefault(head, Tree())[rest] = value
        else:
            self._children[key] = Tree(value) if isinstance(value, Mapping) else value

    def __delitem__(self, key: str) -> None:
        parent, _, name = key.rpartition(".")
        del (self[parent] if parent else self)._children[name]

    __setattr__ = __setitem__

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._children:
            return self._children[name]
        if not hasattr(Tensor, name):
            raise AttributeError(f"the tree has no {name!r}; its keys are {list(self)}")
        if callable(getattr(Tensor, name)):
            return lambda *args, **kwargs: lift(getattr(Tensor, name), (self, *args), kwargs)
        return self.map(lambda leaf: getattr(leaf, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._children)

    def __len__(self) -> int:
        return len(self._children)

    def __bool__(self) -> bool:
        leaves = list(self.leaves().values())
        if len(leaves) != 1:
            raise RuntimeError(f"a tree of {len(leaves)} leaves is neither true nor false; use any() or all()")
        return bool(leaves[0])

    def keys(self) -> KeysView[str]:
        """The keys of the top level."""
        return self._children.keys()

    def items(self) -> ItemsView[str, Any]:
        """The children of the top level, with their keys."""
        return self._children.items()

    def leaves(self) -> dict[str, Any]:
        """Every leaf under its dotted path, in the order of the keys. `Tree` of it is this tree again."""
        found: dict[str, Any] = {}
        for key, child in sorted(self.items()):
            below = child.leaves() if isinstance(child, Tree) else {"": child}
            found |= {f"{key}.{path}" if path else key: leaf for path, leaf in below.items()}
        return found

    def map(self, function: Callable[..., Any], *others: Any, join: _Join = "strict", fill: Any = None) -> Any:
        """The tree of `function(leaf, *partners)`. A leaf that meets a subtree is the partner of all its leaves.

        `join` says which keys are kept where they differ, and `fill` stands in for a missing child.
        """
        return _zip(function, (self, *others), join, fill, "")

    def filter(self, keep: Callable[[str, Any], bool]) -> "Tree":
        """The leaves for whose path and value `keep` is true."""
        return Tree({path: leaf for path, leaf in self.leaves().items() if keep(path, leaf)})

    def ravel(self) -> Tensor:
        """All elements of all leaves in one vector."""
        return _native.cat([leaf.flatten() for leaf in self.leaves().values()])

    def numel(self) -> int:
        """The number of elements in all leaves."""
        return sum(leaf.numel() for leaf in self.leaves().values())

    def backward(self) -> None:
        """Differentiates the sum of all elements."""
        self.ravel().sum().backward()

    def __repr__(self) -> str:
        def describe(leaf: Any) -> str:
            return f"{leaf.dtype.name} {list(leaf.shape)}" if isinstance(leaf, Tensor) else repr(leaf)

        return "\n".join(["Tree", *(f"  {path}: {describe(leaf)}" for path, leaf in self.leaves().items())])


def _operator(name: str) -> Callable[..., Any]:
    return lambda *args: lift(lambda *leaves: getattr(leaves[0], name)(*leaves[1:]), args, {})


for _name in [*(side + op for op in _BINARY for side in ("", "r")), *"neg abs invert eq ne lt le gt ge".split()]:
    setattr(Tree, f"__{_name}__", _operator(f"__{_name}__"))
for _name in set(_BINARY) - {"matmul"}:
    setattr(Tree, f"__i{_name}__", _operator(f"__i{_name}__"))


def tree(data: Mapping[str, Any], **options: Any) -> Tree:
    """A tree whose leaves are `tensor(value, **options)`."""
    result: Tree = Tree(data).map(lambda value: tensor(value, **options))
    return result


def _zip(function: Callable[..., Any], values: tuple[Any, ...], join: _Join, fill: Any, path: str) -> Any:
    trees = [value for value in values if isinstance(value, Tree)]
    if not trees:
        return function(*values)
    result = Tree()
    for key in dict.fromkeys(key for one in trees[: 1 if join == "left" else None] for key in one):
        if any(key not in one.keys() for one in trees) and (join in ("strict", "inner") or fill is None):
            if join == "inner":
                continue
            raise KeyError(f"not every tree has {path + key!r}")
        children = tuple(value._children.get(key, fill) if isinstance(value, Tree) else value for value in values)
        result[key] = _zip(function, children, join, fill, f"{path}{key}.")
    return result


def lift(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls an op leaf by leaf. It is `NotImplemented` if no argument is a tree, or a list that holds one."""
    name, kwargs = getattr(function, "__name__", ""), dict(kwargs)
    whole = kwargs.pop("reduce", None) if name in (*_REDUCTIONS, *_COMPARISONS, "dist", "masked_select") else None
    values = (*args, *kwargs.values())
    groups = [tuple(value) if isinstance(value, list | tuple) else (value,) for value in values]
    if not any(isinstance(item, Tree) for group in groups for item in group):
        return NotImplemented
    items = tuple(item for group in groups for item in group)

    def call(function: Callable[..., Any], *stand_ins: Any) -> Any:
        """Calls `function` with these in place of the arguments' items."""
        supply = iter(stand_ins)
        given = [type(v)(next(supply) for _ in v) if isinstance(v, list | tuple) else next(supply) for v in values]
        return function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True)))

    if whole is not False and name in _COMPARISONS:
        return all(_zip(partial(call, function), items, "strict", None, "").leaves().values())
    if whole is not False and name == "dist":
        # Each pair of leaves broadcasts by itself, so the difference is taken before the leaves are joined.
        operands = [*args[:2], *(kwargs.pop(key) for key in ("input", "other") if key in kwargs)]
        return (operands[0] - operands[1]).ravel().norm(*args[2:], **kwargs)
    if whole is not False and name in _REDUCTIONS:
        # Only the op's signature tells whether the 1 of `norm(1)` or `max(1)` is a dim.
        given = call(function._given, *(_native.zeros(1) if isinstance(item, Tree) else item for item in items))
        if not {"dim", "other"} & set(given):
            return call(function, *(item.ravel() if isinstance(item, Tree) else item for item in items))

    result = _zip(partial(call, function), items, "strict", None, "")
    return result.ravel() if whole and name == "masked_select" else _unpacked(name, result)


def _unpacked(op: str, result: Tree) -> Any:
    """A tuple of trees, if each leaf is a tuple of tensors. A named tuple keeps its names."""
    leaves = result.leaves()
    if not leaves or not all(_holds_tensors(leaf) for leaf in leaves.values()):
        return result
    if len({len(leaf) for leaf in leaves.values()}) > 1:
        counts = {path: len(leaf) for path, leaf in leaves.items()}
        raise RuntimeError(f"{op}: the leaves give different numbers of results: {counts}")
    trees = (Tree(dict(zip(leaves, parts, strict=True))) for parts in zip(*leaves.values(), strict=True))
    return getattr(next(iter(leaves.values())), "_make", tuple)(trees)


def _holds_tensors(value: object) -> bool:
    return isinstance(value, tuple) and any(isinstance(item, Tensor) for item in value)
