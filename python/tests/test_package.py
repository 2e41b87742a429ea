"""What the bindings add to the Rust ops: Python's conventions, exchange with other libraries, transforms and trees."""

import threading

import numpy as np
import pytest
import tapegrad as tg


def test_a_training_loop_keeps_its_leaves():
    w = tg.tensor([4.0, -2.0], requires_grad=True)
    for _ in range(3):
        (w * w).sum().backward()
        with tg.no_grad():
            w -= 0.25 * w.grad
        w.grad = None
    assert w.tolist() == [0.5, -0.25] and w.requires_grad
    with pytest.raises(RuntimeError, match="no_grad"):
        w.add_(1)


def test_gradients_accumulate_until_they_are_cleared():
    x = tg.ones(2, requires_grad=True)
    x.sum().backward()
    (2 * x).backward(tg.tensor([1.0, 10.0]))
    assert x.grad.tolist() == [3.0, 21.0]


def test_in_place_and_out_forms_change_only_their_target():
    x = tg.arange(4.0).reshape(2, 2)
    row, out = x[0], tg.empty(0)
    assert x.mul_(2) is x and tg.tril(x, out=out) is out
    assert (row.tolist(), out.tolist()) == ([0.0, 1.0], [[0.0, 0.0], [4.0, 6.0]])


def test_bad_calls_raise_ordinary_exceptions_that_name_the_cause():
    with pytest.raises(RuntimeError, match=r"\[2\] and \[3\] do not broadcast"):
        tg.ones(2) + tg.ones(3)
    with pytest.raises(IndexError, match="out of range"):
        tg.ones(2)[2]
    with pytest.raises(TypeError, match="dim"):
        tg.ones(2).sum(dim="first")
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="nested"):
        tg.cat(loop)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int64", "float16", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_arrays_survive_both_kinds_of_exchange(dtype, shape):
    array = np.asarray(np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype))
    for given in (array, array.T, array[..., ::-1] if shape else array):
        for tensor in (tg.from_numpy(given), tg.from_dlpack(given)):
            for back in (tensor.numpy(), np.from_dlpack(tensor)):
                np.testing.assert_array_equal(back, given, strict=True)


def test_export_shares_memory_that_our_writes_then_leave_alone():
    x = tg.ones(2, 3).t()
    array = np.from_dlpack(x)
    assert array.ctypes.data == x.data_ptr()
    x.add_(1)
    assert array.sum() == 6


def test_other_threads_run_while_an_op_computes():
    x, ticks, done = tg.rand(500, 500, dtype=tg.float64), [0], threading.Event()

    def tick():
        while not done.is_set():
            ticks[0] += 1
            done.wait(0.0001)

    def ticks_during_one_op():
        before = ticks[0]
        x.lgamma()
        return ticks[0] - before

    thread = threading.Thread(target=tick)
    thread.start()
    # A busy machine may not schedule the other thread during any one op.
    during = max(ticks_during_one_op() for _ in range(20))
    done.set()
    thread.join()
    assert during > 1


def test_transforms_compose_over_structures():
    def loss(params, x):
        return (params["w"] * x).pow(3).sum()

    params, batch = {"w": tg.tensor([1.0, 2.0])}, tg.tensor([[1.0, 1.0], [2.0, 0.0]])
    assert tg.func.vmap(tg.func.grad(loss), in_dims=(None, 0))(params, batch)["w"].tolist() == [[3, 12], [24, 0]]
    assert tg.func.hessian(loss, argnums=1)(params, batch[0]).tolist() == [[6, 0], [0, 48]]
    with tg.no_grad():
        assert tg.func.grad(tg.exp)(tg.tensor(0.0)).item() == 1
    with pytest.raises(ZeroDivisionError):
        tg.func.vmap(lambda x: 1 / 0)(batch)


def test_ops_lift_to_trees():
    tree = tg.tree({"a": [1.0, 2.0], "b": {"c": [3.0, 4.0]}})
    assert (tg.ones(2) + tree * tree).b.c.tolist() == [10.0, 17.0]
    assert tree.sum().item() == 10 and tg.sum(tree, reduce=False)["b.c"].item() == 7
    assert tg.stack([tree, -tree]).shape.a == (2, 2)
    assert [part.a.tolist() for part in tree.split(1)] == [[1.0], [2.0]]
    assert tree.masked_select(tree > 1, reduce=True).tolist() == [2.0, 3.0, 4.0]
    assert tg.zeros(tree.shape).b.c.tolist() == [0.0, 0.0]
    tree.requires_grad_().square().backward()
    assert tree.grad.b.c.tolist() == [6.0, 8.0]


def test_tree_keys_must_match_unless_a_join_is_chosen():
    left, right = tg.tree({"a": 1, "n": {"b": 2}}), tg.tree({"a": 10, "n": {"c": 20}})
    with pytest.raises(KeyError, match="n.b"):
        left + right
    joined = left.map(tg.add, right, join="outer", fill=0)
    assert joined.tolist().leaves() == {"a": 11, "n.b": 2, "n.c": 20}
