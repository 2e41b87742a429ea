//! Mixed precision: the dtypes that ops give, and where the scope must not reach.

use std::cell::Cell;
use std::rc::Rc;

use tapegrad_autograd::func::{jvp, vmap};
use tapegrad_autograd::{Autograd, CustomOp, Param, checkpoint, no_grad};
use tapegrad_tensor::DType::{BF16, F16, F32, F64};
use tapegrad_tensor::seam::{self, Event};
use tapegrad_tensor::{DType, ErrorKind, Generator, Result, Tensor, autocast, autocast_dtype};

fn randn(shape: [usize; 2], seed: u64) -> Result<Tensor> {
    Tensor::randn_with(shape, |o| o.generator(Generator::new(seed)))
}

/// The result of `body`, and how many conversions autocast made for it.
fn counting_casts<R>(body: impl FnOnce() -> Result<R>) -> Result<(R, usize)> {
    let count = Rc::new(Cell::new(0));
    let seen = Rc::clone(&count);
    let note = move |event: &Event<'_>| seen.set(seen.get() + usize::from(event.call.name == "autocast"));
    Ok((seam::observe(Rc::new(note), body)?, count.get()))
}

#[test]
fn result_dtypes_on_the_cpu_are_pytorchs() -> Result<()> {
    type Op = fn(&Tensor, &Tensor) -> Result<Tensor>;
    // Each op is given a half and an f32 matrix, and the flag says whether it gives a half.
    let ops: [(&str, Op, bool); 24] = [
        ("matmul", |_, w| w.matmul(w), true),
        ("linear", |h, w| h.linear_with(w, |o| o.bias(w.select(0, 0).unwrap())), true),
        ("addmm", |h, w| w.addmm(h, w), true),
        ("einsum", |h, w| Tensor::einsum("ij,jk", [h, w]), true),
        ("einsum without a sum", |h, w| Tensor::einsum("ij,ij->ij", [h, w]), false),
        ("multi_dot", |h, w| Tensor::multi_dot([w, h, w]), true),
        ("vecdot", |h, w| h.vecdot(w), true),
        ("conv1d", |h, w| h.conv1d(w.unsqueeze(2)?), true),
        ("conv_transpose1d", |_, w| w.conv_transpose1d(w.unsqueeze(2)?), true),
        ("attention", |h, w| w.scaled_dot_product_attention(h, w), true),
        ("prelu", |_, w| w.prelu(w.select(0, 0)?), true),
        ("lstm", |_, w| Ok(w.unsqueeze(0)?.lstm_layer(w, w.narrow(1, 0, 1)?)?.output), true),
        ("softmax", |h, _| h.softmax(1), true),
        ("exp", |h, _| h.exp()?.sum(..), true),
        ("layer_norm", |h, w| h.layer_norm_with(4, |o| o.weight(w.select(0, 0).unwrap())), true),
        ("add", |h, w| h.add(w), false),
        ("cat", |h, w| Tensor::cat([h, w], 0), false),
        ("index_copy", |h, w| w.index_copy(0, Tensor::arange(4)?, h), false),
        ("mv", |_, w| w.mv(w.select(0, 0)?), false),
        ("cross_entropy", |h, _| h.cross_entropy(Tensor::arange(4)?), false),
        ("mse_loss", |h, _| h.mse_loss(h), false),
        ("prod", |h, _| h.prod(..), false),
        ("cdist", |h, _| h.cdist(h), false),
        ("solve", |h, w| h.solve(w), false),
    ];
    let whole = randn([4, 4], 0)?;
    for lower in [BF16, F16] {
        for (name, op, is_lower) in ops {
            let run = |a: DType, b: DType| autocast(lower, || Ok(op(&whole.to(a)?, &whole.to(b)?)?.dtype()));
            assert_eq!((run(lower, F32)?, run(F64, F64)?), (if is_lower { lower } else { F32 }, F64), "{name}");
        }
    }
    Ok(())
}

#[test]
fn a_scope_ends_with_its_closure_and_stays_on_its_thread() -> Result<()> {
    let x = Tensor::ones([2, 2])?;
    let product = || Ok(x.matmul(&x)?.dtype());
    autocast(BF16, || {
        assert_eq!(std::thread::scope(|scope| scope.spawn(product).join().unwrap())?, F32);
        assert_eq!([autocast(F32, product)?, autocast(F16, product)?, product()?], [F32, F16, BF16]);
        assert!(x.matmul(Tensor::ones([3, 3])?).is_err());
        assert_eq!(autocast_dtype(), Some(BF16));
        Ok(())
    })?;
    assert!(std::panic::catch_unwind(|| autocast::<()>(BF16, || std::panic::resume_unwind(Box::new(())))).is_err());
    assert_eq!((autocast_dtype(), product()?), (None, F32));
    assert_eq!(autocast(F64, product).unwrap_err().kind(), ErrorKind::DType);
    Ok(())
}

#[test]
fn backward_passes_and_custom_ops_keep_their_dtypes() -> Result<()> {
    let square = CustomOp::new("square", |[x]| Ok([x.matmul(x)?]), |[g], [x], _| Ok([g.matmul(x.t()?)?]));
    let x = randn([4, 4], 0)?.requires_grad()?;
    let loss = x.matmul(&square.call([&x])?[0])?.square()?.sum(..)?;
    let gradient = || loss.grad_with([&x], |o| o.retain_graph(true));
    assert!(autocast(BF16, gradient)?[0].equal(&gradient()?[0])?);
    assert_eq!(autocast(BF16, || square.call([&x]))?[0].dtype(), F32);
    Ok(())
}

#[test]
fn checkpoints_and_transforms_compute_in_the_scopes_dtype() -> Result<()> {
    let (x, weight) = (randn([3, 4], 0)?, Param::new(randn([4, 4], 1)?)?);
    let net = |x: &Tensor| x.linear(&weight)?.tanh()?.linear(&weight);
    let gradient = |y: Tensor| y.to(F32)?.square()?.sum(..)?.backward()?.wrt(&weight);
    let expected = gradient(autocast(BF16, || net(&x))?)?;
    assert!(expected.dtype() == F32 && !expected.equal(gradient(net(&x)?)?)?);
    assert!(gradient(autocast(BF16, || checkpoint(net, &x))?)?.equal(&expected)?);
    assert!(autocast(BF16, || vmap(net, &x)?.allclose_with(net(&x)?, |o| o.rtol(2e-2)))?);
    assert_eq!(autocast(BF16, || jvp(net, &x, &x))?.1.dtype(), BF16);
    Ok(())
}

#[test]
fn a_weight_is_converted_once_until_it_changes() -> Result<()> {
    let (x, weight) = (Tensor::ones([1, 2])?.to(BF16)?, Param::new(Tensor::ones([1, 2])?)?);
    let train = || {
        assert!(!no_grad(|| x.linear(&weight))?.is_tracked());
        for _ in 0..2 {
            assert_eq!(x.linear(&weight)?.backward()?.wrt(&weight)?.to_vec::<f32>()?, [1.0, 1.0]);
        }
        weight.update(|weight| weight.mul_(3))?;
        x.linear(&weight)?.item::<f32>()
    };
    assert_eq!(counting_casts(|| autocast(BF16, train))?, (6.0, 2));
    Ok(())
}
