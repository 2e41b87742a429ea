"""Tensors as ordinary Python values, the limits of dtypes, and quantized tensors."""

import copy
import pickle

import numpy as np
import pytest
import tapegrad as tg


def repickled(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("duplicate", [repickled, copy.deepcopy])
def test_a_duplicate_is_equal_and_independent(duplicate):
    for dtype in [tg.bool, tg.int16, tg.bfloat16, tg.float64, tg.complex64]:
        for x in [tg.arange(6).reshape(2, 3).to(dtype).t(), tg.ones((), dtype=dtype), tg.ones(0, 2, dtype=dtype)]:
            y = duplicate(x)
            assert y.dtype is dtype and y.shape == x.shape and y.equal(x)

    w = tg.ones(2, requires_grad=True)
    state = duplicate({"first": w, "tied": w, "tree": tg.tree({"a": {"b": [1.0]}}), "device": w.device})
    (3 * state["first"]).sum().backward()
    assert state["tied"].grad.tolist() == [3.0, 3.0] and w.grad is None
    assert state["tree"].a.b.tolist() == [1.0] and state["device"] == w.device
    assert duplicate(tg.ones(4, device="meta")).device.type == "meta"


def test_a_deep_copy_keeps_the_gradient_and_refuses_to_lose_a_history():
    w = tg.ones(1, requires_grad=True)
    (2 * w).sum().backward()
    assert copy.deepcopy(w).grad.tolist() == [2.0]
    with pytest.raises(RuntimeError, match="history"):
        copy.deepcopy(2 * w)


def test_the_limits_of_dtypes_are_numpys():
    for name in ["float16", "float32", "float64", "complex64"]:
        ours, theirs = tg.finfo(getattr(tg, name)), np.finfo(name)
        assert ours[:5] == (theirs.bits, theirs.eps, theirs.max, theirs.min, theirs.tiny)
    for name in ["uint8", "int8", "uint32", "int64"]:
        theirs = np.iinfo(name)
        assert tg.iinfo(getattr(tg, name)) == (theirs.bits, theirs.max, theirs.min)


def test_the_class_makes_float32_tensors():
    x = tg.Tensor([[1, 2], [3, 4]])
    assert x.dtype is tg.float32 and x.fill_diagonal_(0).tolist() == [[0.0, 2.0], [3.0, 0.0]]
    with pytest.raises(TypeError, match="size"):
        tg.Tensor(3)


def test_a_quantized_tensor_multiplies_and_passes_gradients():
    weight = repickled(tg.ones(3, 32).quantize("q4_0"))
    assert (weight.shape, weight.ndim, weight.format) == ((3, 32), 2, "q4_0")
    assert weight.dequantize().equal(tg.ones(3, 32))
    x = tg.ones(32, requires_grad=True)
    weight.matmul_t(x).sum().backward()
    assert x.grad.tolist() == [3.0] * 32
    with pytest.raises(RuntimeError, match="choose from"):
        x.quantize("q9")
