"""Every binding is called with random arguments of the right types, which often have no meaning.

It must return, or raise in the ordinary way. A Rust panic is a `BaseException`, and so fails the test.
"""

import contextlib
import random
import re

import pytest
import tapegrad as tg
from tapegrad import _native

CALLS = 40
HOMES = {"tapegrad": tg, "Tensor": tg.Tensor, "functional": tg.nn.functional}
HOMES |= {"linalg": tg.linalg, "special": tg.special, "fft": tg.fft}
DTYPES = [tg.float32] * 5 + [tg.float64, tg.int64, tg.int64, tg.bool, tg.uint8, tg.float16, tg.complex64]
# These change the whole process.
SKIPPED = {"set_printoptions", "manual_seed"}


def tensor(rng, shapes):
    if not shapes or rng.random() < 0.4:
        shapes.append([rng.choice([0, 1, 1, 2, 2, 2, 3, 3]) for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 5]))])
    x = (tg.rand(rng.choice(shapes)) * rng.choice([1, 3, -3, float("nan")] + [2] * 4)).to(rng.choice(DTYPES))
    return x.requires_grad_(x.is_floating_point() and rng.random() < 0.5)


def value(rng, annotation, shapes):
    kind = rng.choice(re.findall(r"\w+\[.*\]|\w+", annotation) or ["None"])
    if kind.startswith("Sequence["):
        return [value(rng, kind[len("Sequence[") : -1], shapes) for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 4]))]
    if kind.startswith("Literal["):
        return rng.choice(re.findall(r"[\w-]+", kind)[1:])
    if kind == "Tensor":
        return tensor(rng, shapes)
    integers, floats = [-3, -2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 7], [-1.5, 0.0, 0.5, 1.0, 2.0, float("inf"), float("nan")]
    choices = {"_int": integers, "_float": floats, "_Number": integers + floats, "_bool": [False, True]}
    choices |= {"_dtype": DTYPES, "str": ["cpu", "same", "ij,jk", "fro", ""], "Any": [*integers, None, ..., [0, 1]]}
    return rng.choice(choices.get(kind, [None]))


@pytest.mark.parametrize("home", HOMES)
def test_no_call_panics(home):
    panics, accepted = {}, 0
    for owner, name, parameters, _ in _native._signatures():
        rng = random.Random(name + str(parameters))
        tg.manual_seed(0)
        for _ in range(CALLS if owner == home and name not in SKIPPED else 0):
            shapes, arguments = [], {}
            for label, annotation in (parameter.split(": ", 1) for parameter in parameters):
                if not annotation.endswith("...") or rng.random() < 0.4:
                    arguments[label.lstrip("*")] = value(rng, annotation, shapes)
            try:
                with contextlib.suppress(Exception):
                    result = getattr(HOMES[home], name)(**arguments)
                    accepted += 1
                    first = result[0] if isinstance(result, tuple) else result
                    first.backward(tg.ones_like(first))
            except BaseException as panic:
                described = {k: (v.dtype, v.shape) if tg.is_tensor(v) else v for k, v in arguments.items()}
                panics.setdefault(name, f"{name}({described}): {panic}")
    assert not panics, "\n".join(panics.values())
    assert accepted > CALLS
