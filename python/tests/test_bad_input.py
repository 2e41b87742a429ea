"""Every binding is called with random arguments of the right types, which often have no meaning.

It must return, or raise in the ordinary way. A Rust panic is a `BaseException`, and so fails the test.
`TAPEGRAD_FUZZ_CALLS` sets the number of calls of each.
"""

import contextlib
import os
import random
import re

import pytest
import tapegrad as tg
from tapegrad import _native

CALLS = int(os.environ.get("TAPEGRAD_FUZZ_CALLS", 40))
HOMES = {"tapegrad": tg, "Tensor": tg.Tensor, "functional": tg.nn.functional}
HOMES |= {"linalg": tg.linalg, "special": tg.special, "fft": tg.fft}
DTYPES = [tg.float32] * 8 + [tg.int64] * 3 + [value for value in vars(tg).values() if isinstance(value, tg.dtype)]
# The largest are sizes that no machine can allocate, so that they fail at once.
INTEGERS = [-3, -2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 7] * 3 + [-(2**63), -(2**62), 2**62, 2**63 - 1]
FLOATS = [-1.5, 0.0, 0.5, 1.0, 2.0] * 2 + [1e-300, 1e300, float("inf"), float("-inf"), float("nan")]
# These change the whole process.
SKIPPED = {"set_printoptions", "manual_seed"}


def tensor(rng, shapes):
    if not shapes or rng.random() < 0.4:
        shapes.append([rng.choice([0, 1, 1, 2, 2, 2, 3, 3]) for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 5]))])
    dtype = rng.choice(DTYPES) if rng.random() < 0.3 else DTYPES[len(shapes[0]) * sum(shapes[0]) % len(DTYPES)]
    scale = rng.choice([0, 1, 3, -3, 1e30, float("inf"), float("nan")] + [2] * 7)
    shape = rng.choice(shapes)
    x = (tg.rand(shape[::-1]) * scale).to(dtype)
    x = x.permute(list(range(len(shape)))[::-1]) if rng.random() < 0.3 else x.reshape(shape)
    return x.requires_grad_((x.is_floating_point() or x.is_complex()) and rng.random() < 0.5)


def value(rng, annotation, shapes):
    kind = rng.choice(re.findall(r"\w+\[.*\]|\w+", annotation) or ["None"])
    if kind.startswith("Sequence["):
        return [value(rng, kind[len("Sequence[") : -1], shapes) for _ in range(rng.choice([0, 1, 1, 2, 2, 3, 4]))]
    if kind.startswith("Literal["):
        word = rng.choice(re.findall(r"[\w-]+", kind)[1:])
        return {"False": False}.get(word, word)
    if kind == "Tensor":
        return tensor(rng, shapes)
    choices = {"_int": INTEGERS, "_float": FLOATS, "_Number": INTEGERS + FLOATS, "_bool": [False, True]}
    choices |= {"_dtype": DTYPES, "str": ["cpu", "same", "ij,jk", "...i,...i", "ii", "fro", ""]}
    if kind == "Any":
        index = [slice(*(rng.choice([None, *INTEGERS]) for _ in range(3))), rng.choice(INTEGERS), tensor(rng, shapes)]
        return rng.choice([*index, tuple(rng.choices([*index, None, ...], k=2)), None, ..., [0, 1]])
    return rng.choice(choices.get(kind, [None]))


def call(home, name, arguments):
    """Calls a binding, and differentiates its result twice."""
    function = getattr(HOMES[home], name)
    result = function(**arguments) if callable(function) else getattr(*arguments.values(), name)
    first = result[0] if isinstance(result, tuple) and result else result
    inputs = [x for x in arguments.values() if tg.is_tensor(x) and x.requires_grad]
    with contextlib.suppress(Exception):
        for _ in range(2):
            first = tg.autograd.grad(first, inputs, tg.ones_like(first), create_graph=True, allow_unused=True)[0]


@pytest.mark.parametrize("home", HOMES)
def test_no_call_panics(home):
    panics, unreached = {}, []
    for owner, name, parameters, _ in _native._signatures():
        if owner != home or name in SKIPPED:
            continue
        rng, reached = random.Random(name + str(parameters)), False
        tg.manual_seed(0)
        for _ in range(CALLS):
            shapes, arguments = [], {}
            for label, annotation in (parameter.split(": ", 1) for parameter in parameters):
                if not annotation.endswith("...") or rng.random() < 0.4:
                    arguments[label.lstrip("*")] = value(rng, annotation, shapes)
            if (arguments.get("niter") or 0) > 100:
                continue  # A valid call, which would take for ever.
            try:
                call(home, name, arguments)
                reached = True
            except Exception as error:
                reached |= "but it takes:" not in str(error)
            except BaseException as panic:
                described = {k: (v.dtype, v.shape) if tg.is_tensor(v) else v for k, v in arguments.items()}
                panics.setdefault(name, f"{name}({described}): {panic}")
        unreached += [] if reached else [name]
    assert not panics, "\n".join(panics.values())
    assert not unreached, "no arguments fitted these signatures"
