"""What the bindings add to the Rust ops: Python's conventions, exchange with other libraries, transforms and trees."""

import subprocess
import sys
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
    with pytest.raises(TypeError, match="zero-dim"):
        list(tg.tensor(1.0))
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


def test_a_write_through_an_export_reaches_only_the_exported_tensor():
    parent = tg.ones(2, 2)
    x, twin, w = parent.detach(), parent.view(-1), tg.ones(2, 2, requires_grad=True)
    array = np.from_dlpack(x)
    later = [x[0], x.t(), x.detach(), x.to(tg.float32), tg.tensor(x)]
    loss = (w * x).sum()
    array[...] = 7
    loss.backward()
    assert x.tolist() == np.from_dlpack(x).tolist() == [[7, 7], [7, 7]]
    assert all((other == 1).all() for other in (parent, twin, w.grad, *later))


def test_an_export_of_an_expanded_tensor_has_a_place_for_each_element():
    x = tg.zeros(1).expand(3)
    np.from_dlpack(x)[0] = 5
    assert x.tolist() == [5, 0, 0]


def test_an_import_resolves_a_lazy_conjugation():
    class Conjugated:
        """Like PyTorch's, its memory holds the values before conjugation."""

        stored = np.array([1 + 2j])
        __dlpack__ = stored.__dlpack__
        __dlpack_device__ = stored.__dlpack_device__

        def resolve_conj(self):
            return self.stored.conj()

    assert tg.from_dlpack(Conjugated()).tolist() == [1 - 2j]


@pytest.mark.parametrize(("values", "dtype"), [([1, 70000], tg.int16), ([[300.0]], tg.uint8), (float("nan"), tg.int64)])
def test_numbers_that_overflow_an_integer_dtype_are_refused(values, dtype):
    with pytest.raises(RuntimeError, match="overflow"):
        tg.tensor(values, dtype=dtype)


def test_a_new_tensor_has_memory_of_its_own():
    large = tg.zeros(100)
    assert not tg.tensor(large[:4]).shares_storage(large)


@pytest.mark.parametrize(
    "write",
    [
        "x[0][1] = 5",
        "x[0][1] += 5",
        "x[0][1].add_(1)",
        "x[0].mul_(2).add_(1)",
        "for row in x[:1]: row -= row.mean(); row /= row.std()\ndel row",
        "x.diagonal().fill_(1)",
        "x[x > 0].zero_()",
        "tg.add(x[1], 1, out=x[0])",
        "tg.nn.functional.relu(x[0], inplace=True)",
        "p.detach().sub_(1)",
        "p.detach().view(-1)[0] = 1",
        "p.grad[0].zero_()",
        "list(map(tg.Tensor.zero_, x))",
    ],
)
def test_a_lost_write_fails_the_next_call(write):
    x, p = tg.ones(2, 2), tg.ones(2, requires_grad=True)
    p.sum().backward()
    exec(write, {"tg": tg, "x": x, "p": p})
    with pytest.raises(RuntimeError, match="was lost"):
        x.tolist()
    assert x.tolist() == [[1, 1], [1, 1]]


def test_writes_that_are_used_are_not_lost():
    x, a, b = tg.ones(2, 2), tg.ones(2, requires_grad=True), tg.ones(2, requires_grad=True)
    x[0] += 1
    assert x[1].mul_(2).add_(1).tolist() == [3, 3]
    (a + b).exp().sum().backward()
    a.grad.zero_()
    a.grad = None
    x.clone().add_(1)
    assert x.tolist() == [[2, 2], [1, 1]]


def test_threads_lose_no_update_of_a_gradient():
    w = tg.zeros(20_000, requires_grad=True)
    threads = [threading.Thread(target=lambda: [w.sum().backward() for _ in range(100)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (w.grad == 400).all()


def test_a_leaf_gets_gradients_only_from_its_present_life():
    w = tg.ones(1, requires_grad=True)
    stale = (3 * w).sum()
    w.requires_grad_(False).requires_grad_()
    stale.backward()
    (2 * w).sum().backward()
    assert w.grad.tolist() == [2]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads and limits the address space as Linux does")
@pytest.mark.parametrize("call", ["x.tolist()", "x.numpy()", "tg.fft.fft(x)", "x.expand(4, -1).numpy()"])
def test_running_out_of_memory_is_an_exception(call):
    program = f"""
import resource, tapegrad as tg
x = tg.ones(50_000_000)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (100 << 20),) * 2)
try:
    {call}
except MemoryError:
    print("refused")
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "refused\n"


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


def test_an_op_with_several_results_gives_a_tree_for_each():
    tree = tg.tree({"a": [[1.0, 5.0]], "b": [[4.0, 2.0], [0.0, 3.0]]})
    values, indices = tree.max(1)
    assert (values.b.tolist(), indices.b.tolist()) == ([4, 3], [0, 1])
    assert tree.sort(1).values.b.tolist() == [[2, 4], [0, 3]]
    assert tree.size().a == (1, 2)
    with pytest.raises(RuntimeError, match="different numbers"):
        tree.unbind(0)


def test_a_reduction_covers_the_tree_however_its_arguments_are_spelled():
    tree = tg.tree({"a": [1.0, -2.0], "b": [3.0, -6.0]})
    norms = [tree.norm(1), tree.norm(p=1), tree.norm(1, None), tg.norm(input=tree, p=1), tg.linalg.norm(tree, 1)]
    assert [norm.item() for norm in norms] == [12] * 5
    assert tree.var(False).item() == tree.var(unbiased=False).item() == 11.5
    assert tree.amax().item() == tree.sum(dim=None).item() + 7 == 3
    assert tree.norm(1, 0).b.item() == 9 and tree.max(-tree).b.tolist() == [3, 6]
    assert tree.dist(other=-tree, p=1).item() == 24


def test_a_tree_is_true_or_false_only_if_it_has_one_element():
    assert not tg.tree({"a": 0.0}) and tg.tree({"a": 1.0})
    tree = tg.tree({"a": 1.0, "b": 2.0})
    with pytest.raises(RuntimeError, match="any()"):
        bool(tree == -tree)
    assert tg.allclose(tree, tree) is True and tree.equal(-tree) is False


def test_tree_keys_must_match_unless_a_join_is_chosen():
    left, right = tg.tree({"a": 1, "n": {"b": 2}}), tg.tree({"a": 10, "n": {"c": 20}})
    with pytest.raises(KeyError, match="n.b"):
        left + right
    joined = left.map(tg.add, right, join="outer", fill=0)
    assert joined.tolist().leaves() == {"a": 11, "n.b": 2, "n.c": 20}
