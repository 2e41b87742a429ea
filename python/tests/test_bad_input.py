"""Every binding is called with random arguments of the right types, which often have no meaning.

It must return, or raise in the ordinary way. A Rust panic is a `BaseException`, and so fails the test. Wholly random
arguments seldom get past an op's first check, so each binding is also given a call that succeeds, and then that call
with one argument replaced. `TAPEGRAD_FUZZ_CALLS` sets the number of calls of each kind.
"""

import contextlib
import os
import random
import re

import pytest
import tapegrad as tg
from tapegrad import _native
from valid_arguments import VALID

CALLS = int(os.environ.get("TAPEGRAD_FUZZ_CALLS", 30))
# Enough for plain arguments to fit every binding that is not in `VALID`.
MOST_PLAIN_ATTEMPTS = 300
HOMES = {"tapegrad": tg, "Tensor": tg.Tensor, "functional": tg.nn.functional}
HOMES |= {"linalg": tg.linalg, "special": tg.special, "fft": tg.fft}
DTYPES = [tg.float32] * 8 + [tg.int64] * 3 + [value for value in vars(tg).values() if isinstance(value, tg.dtype)]
# The largest are sizes that no machine can allocate, so that they fail at once.
INTEGERS = [-3, -2, -1, 0, 0, 1, 1, 1, 2, 2, 3, 7] * 3 + [-(2**63), -(2**62), 2**62, 2**63 - 1]
FLOATS = [-1.5, 0.0, 0.5, 1.0, 2.0] * 2 + [1e-300, 1e300, float("inf"), float("-inf"), float("nan")]
# These change the whole process, or need a GPU.
SKIPPED = {"set_printoptions", "manual_seed", "set_num_threads", "cuda"}


class Wild:
    """Makes the arguments of one call, of any size and value."""

    lengths = [0, 1, 1, 2, 2, 3, 4]
    integers = INTEGERS
    floats = FLOATS
    share_of_optional = 0.4

    def __init__(self, rng, shapes=()):
        self.rng = rng
        self.shapes = list(shapes)

    def tensor(self):
        rng, shapes = self.rng, self.shapes
        if not shapes or rng.random() < 0.4:
            rank = rng.choice([0, 1, 1, 2, 2, 3, 3, 4, 5])
            shapes.append([rng.choice([0, 1, 1, 2, 2, 2, 3, 3]) for _ in range(rank)])
        dtype = rng.choice(DTYPES) if rng.random() < 0.3 else DTYPES[len(shapes[0]) * sum(shapes[0]) % len(DTYPES)]
        scale = rng.choice([0, 1, 3, -3, 1e30, float("inf"), float("nan")] + [2] * 7)
        shape = rng.choice(shapes)
        x = (tg.rand(shape[::-1]) * scale).to(dtype)
        x = x.permute(list(range(len(shape)))[::-1]) if rng.random() < 0.3 else x.reshape(shape)
        return x.requires_grad_((x.is_floating_point() or x.is_complex()) and rng.random() < 0.5)

    def index(self):
        rng = self.rng
        span = slice(*(rng.choice([None, *self.integers]) for _ in range(3)))
        entries = [span, rng.choice(self.integers), self.tensor(), None, ...]
        return rng.choice([*entries, tuple(rng.choices(entries, k=2)), [0, 1]])

    def value(self, annotation):
        kind = self.rng.choice(re.findall(r"\w+\[.*\]|\w+", annotation) or ["None"])
        if kind.startswith("Sequence["):
            return [self.value(kind[len("Sequence[") : -1]) for _ in range(self.rng.choice(self.lengths))]
        if kind.startswith("Literal["):
            word = self.rng.choice(re.findall(r"[\w-]+", kind)[1:])
            return {"False": False}.get(word, word)
        if kind in ("Tensor", "Any"):
            return self.tensor() if kind == "Tensor" else self.index()
        choices = {"_int": self.integers, "_float": self.floats, "_Number": self.integers + self.floats}
        choices |= {"_bool": [False, True], "_dtype": DTYPES}
        choices |= {"str": ["cpu", "same", "ij,jk", "...i,...i", "ii", "fro", ""]}
        return self.rng.choice(choices.get(kind, [None]))

    def arguments(self, parameters):
        return {
            label: self.value(annotation)
            for label, annotation in parameters.items()
            if not annotation.endswith("...") or self.rng.random() < self.share_of_optional
        }


class Plain(Wild):
    """Makes arguments that are likely to fit each other: small numbers, and tensors whose sizes are all 2."""

    lengths = [1, 2]
    integers = [0, 1, 1, 2]
    floats = [0.5, 1.0]
    share_of_optional = 0.1

    def __init__(self, rng):
        super().__init__(rng)
        self.rank = rng.randrange(6)
        self.dtype = rng.choice([tg.float32] * 5 + [tg.int64, tg.complex64])

    def tensor(self):
        rank = self.rank if self.rng.random() < 0.7 else self.rng.randrange(3)
        dtype = self.dtype if self.rng.random() < 0.8 else self.rng.choice([tg.int64, tg.int64, tg.bool])
        return tg.rand([2] * rank).to(dtype)


def succeeds(home, name, arguments, panics):
    """Calls a binding, and differentiates its result twice."""
    if (arguments.get("niter") or 0) > 100:
        return False  # A valid call, which would take for ever.
    try:
        result = getattr(HOMES[home], name)(**arguments)
        first = result[0] if isinstance(result, tuple) and result else result
        inputs = [x for x in arguments.values() if tg.is_tensor(x) and x.requires_grad]
        with contextlib.suppress(Exception):
            for _ in range(2):
                first = tg.autograd.grad(first, inputs, tg.ones_like(first), create_graph=True, allow_unused=True)[0]
    except Exception:
        return False
    except BaseException as panic:
        described = {k: (v.dtype, v.shape) if tg.is_tensor(v) else v for k, v in arguments.items()}
        panics.setdefault(name, f"{name}({described}): {panic}")
    return True


def renewed(arguments, tracked):
    """The arguments with copies of their tensors, which an op may change in place."""

    def copy(x):
        return tg.tensor(x, requires_grad=tracked and (x.is_floating_point() or x.is_complex()))

    return {label: copy(value) if tg.is_tensor(value) else value for label, value in arguments.items()}


def valid_call(home, name, parameters, rng, panics):
    known = VALID.get(name.removesuffix("_"), [])
    candidates = [arguments for arguments in known if arguments.keys() <= parameters.keys()]
    for _ in range(MOST_PLAIN_ATTEMPTS):
        arguments = candidates.pop() if candidates else Plain(rng).arguments(parameters)
        if succeeds(home, name, renewed(arguments, tracked=False), panics):
            return arguments
    return None


@pytest.mark.parametrize("home", HOMES)
def test_no_call_panics(home):
    panics, never_completed = {}, []
    for owner, name, declared, _ in _native._signatures():
        if owner != home or name in SKIPPED:
            continue
        parameters = dict(parameter.lstrip("*").split(": ", 1) for parameter in declared)
        rng = random.Random(name + str(declared))
        tg.manual_seed(0)
        for _ in range(CALLS):
            succeeds(home, name, Wild(rng).arguments(parameters), panics)

        valid = valid_call(home, name, parameters, rng, panics)
        if valid is None:
            never_completed.append(f"{name}({', '.join(declared)})")
            continue
        shapes = [list(value.shape) for value in valid.values() if tg.is_tensor(value)]
        for label in rng.choices(list(parameters), k=CALLS) if parameters else []:
            changed = renewed(valid, tracked=rng.random() < 0.5) | {label: Wild(rng, shapes).value(parameters[label])}
            succeeds(home, name, changed, panics)
    assert not panics, "\n".join(panics.values())
    assert not never_completed, "add a call of each of these to `VALID`:\n" + "\n".join(never_completed)
