//! The gradient checkers must reject what is wrong, and say where.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tapegrad_autograd::{CustomOp, Param, gradcheck, gradcheck_with, gradgradcheck};
use tapegrad_tensor::{DType, Result, Tensor, manual_seed, s};

#[test]
fn gradcheck_rejects_a_wrong_rule() -> Result<()> {
    let product = CustomOp::new("product", |[a, b]| Ok([a * b]), |[g], [a, b], _| Ok([g * b, g * a.abs()?]));
    let (a, b) = (Tensor::new([[1.0, -2.0]])?, Tensor::new([[3.0, 4.0]])?);
    let error = gradcheck(|[a, b]| product.call([a, b]), [&a, &b]).unwrap_err();
    let expected =
        "the derivative of output 0 at [0, 1] with respect to input 1 at [0, 1] is 2 by the backward pass, but -";
    assert!(error.message().starts_with(expected), "{error}");
    Ok(())
}

#[test]
fn both_checks_reject_a_backward_pass_that_misuses_its_gradient() -> Result<()> {
    let x = Tensor::new([0.5, -1.0])?;
    let misuses: [fn(&Tensor) -> Result<Tensor>; 5] =
        [Tensor::ones_like, Tensor::abs, Tensor::square, Tensor::sign, |g| g.clamp(-1, 1)];
    for misuse in misuses {
        let loss =
            CustomOp::new("loss", |[x]| Ok([x.exp()?.sum(..)?]), move |[g], [x], _| Ok([x.exp()?.mul(misuse(g)?)?]));
        let fast = gradcheck_with(|[x]| loss.call([x]), [&x], |o| o.fast_mode(true));
        for outcome in [gradcheck(|[x]| loss.call([x]), [&x]), gradgradcheck(|[x]| loss.call([x]), [&x]), fast] {
            let error = outcome.unwrap_err();
            assert!(error.message().contains("not linear"), "{error}");
        }
    }
    // These are right as long as only one element of one output has a gradient.
    let largest = CustomOp::new("largest", |[x]| Ok([x.sum(..)?.expand(2)?]), |[g], _, _| Ok([g.amax(..)?.expand(2)?]));
    assert!(gradcheck(|[x]| largest.call([x]), [&x]).is_err());
    let either =
        CustomOp::new("either", |[x]| Ok([x.clone(), x.clone()]), |[g, h], _, _| Ok([g.eq(0)?.where_cond(h, g)?]));
    assert!(gradcheck(|[x]| either.call([x]), [&x]).is_err());
    Ok(())
}

#[test]
fn gradcheck_rejects_a_dropped_gradient() -> Result<()> {
    assert!(gradcheck(|[x]| x.detach().exp(), [Tensor::new([1.0])?]).is_err());
    Ok(())
}

#[test]
fn gradgradcheck_rejects_a_rule_that_is_right_only_to_first_order() -> Result<()> {
    let exp = CustomOp::new("exp", |[x]| Ok([x.exp()?]), |[g], _, [y]| Ok([g * y.detach()]));
    let x = Tensor::new([0.5, 1.0])?;
    gradcheck(|[x]| exp.call([x]), [&x])?;
    let error = gradgradcheck(|[x]| exp.call([x]), [&x]).unwrap_err();
    assert!(error.message().contains("of the gradient of input 0 at [0] with respect to input 0 at [0]"), "{error}");
    Ok(())
}

#[test]
fn a_custom_op_cannot_lose_a_gradient_or_give_one_of_another_shape() -> Result<()> {
    let (x, weight) = (Tensor::new([1.0, 2.0])?, Param::new(Tensor::new(3.0)?)?);
    let captures = CustomOp::new("captures", move |[x]| Ok([x.mul(&weight)?]), |[g], _, _| Ok([g.clone()]));
    assert!(captures.call([&x]).unwrap_err().message().contains("not an input"));

    let misshapen = CustomOp::new("misshapen", |[x]| Ok([x.sum(..)?]), |[g], _, _| Ok([g.clone()]));
    let error = gradcheck(|[x]| misshapen.call([x]), [&x]).unwrap_err().to_string();
    assert!(error.starts_with("misshapen: the gradient is f64 [] on cpu, but its tensor is f64 [2]"), "{error}");
    Ok(())
}

/// `sin`, whose backward pass is too large by a `factor` at `[40, 17]`. It computes in `dtype`.
fn sine(factor: f64, dtype: DType) -> CustomOp<1, 1> {
    CustomOp::new(
        "sine",
        move |[x]| Ok([x.to(dtype)?.sin()?.to(x)?]),
        move |[g], [x], _| {
            let mut slope = x.to(dtype)?.cos()?;
            slope.update_at(s![40, 17], |one| one.mul_(factor))?;
            Ok([g.mul(slope)?])
        },
    )
}

#[test]
fn the_fast_mode_finds_one_wrong_element_in_few_calls() -> Result<()> {
    manual_seed(0);
    let mut x = Tensor::randn([64, 64])?;
    x.set(s![40, 17], 0.3)?;
    for dtype in [DType::F64, DType::F32] {
        let calls = AtomicUsize::new(0);
        let check = |factor| {
            let counted = |[x]: &[Tensor; 1]| {
                calls.fetch_add(1, Ordering::Relaxed);
                sine(factor, dtype).call([x])
            };
            gradcheck(counted, [&x])
        };
        check(1.0)?;
        let error = check(1.02).unwrap_err();
        assert!(error.message().contains("output 0 at [40, 17] with respect to input 0 at [40, 17]"), "{error}");
        assert!(calls.into_inner() < 300);
    }
    Ok(())
}

#[test]
fn a_kernel_in_f32_is_judged_by_its_derivative_and_not_by_its_rounding() -> Result<()> {
    let x = Tensor::new([0.02f32, 0.7, 3.0, 250.0])?;
    let in_f32 = |slope: f64| {
        let forward =
            |[x]: &[Tensor; 1]| Ok([Tensor::new(x.to_vec::<f32>()?.iter().map(|x| x.ln()).collect::<Vec<_>>())?]);
        CustomOp::new("log", forward, move |[g], [x], _| Ok([g.div(x.to(DType::F32)?)?.mul(slope)?]))
    };
    gradcheck(|[x]| in_f32(1.0).call([x]), [&x])?;
    let error = gradcheck(|[x]| in_f32(1.01).call([x]), [&x]).unwrap_err();
    assert!(error.message().contains("at [0] is 50.5") && error.message().contains("but 50.0"), "{error}");

    let error = gradcheck_with(|[x]| in_f32(1.0).call([x]), [&x], |o| o.eps(1e-6)).unwrap_err();
    assert!(error.message().contains("rounding"), "{error}");
    // A function of steps is not taken for one that rounds, although over a long way its slope is 1.
    let straight_through = CustomOp::new("round", |[x]| Ok([x.round()?]), |[g], _, _| Ok([g.clone()]));
    assert!(gradcheck(|[x]| straight_through.call([x]), [Tensor::new([1000.2])?]).is_err());
    Ok(())
}

#[test]
fn a_failure_says_what_else_may_have_caused_it() -> Result<()> {
    let x = Tensor::new([1.0, 0.0])?;
    let message = |outcome: Result<()>| outcome.unwrap_err().message().to_owned();
    let kink = message(gradcheck(|[x]| x.relu(), [&x]));
    assert!(
        kink.ends_with("the slope is 0.000 on the left and 1.000 on the right, so this input is at a kink"),
        "{kink}"
    );
    gradcheck(|[x]| x.relu(), [Tensor::new([3e-7])?])?;
    assert!(message(gradcheck(|[x]| x.sqrt(), [&x])).contains("not finite"));

    let calls = AtomicUsize::new(0);
    assert!(message(gradcheck(|[x]| x.add(calls.fetch_add(1, Ordering::Relaxed)), [&x])).contains("different results"));

    let masked = |[x, mask]: &[Tensor; 2]| x.mul(mask.detach());
    assert!(message(gradcheck(masked, [&x, &x])).ends_with("name it in `constants`"));
    gradcheck_with(masked, [&x, &x], |o| o.constants([1]))?;
    assert!(message(gradcheck_with(masked, [&x, &x], |o| o.constants([2]))).contains("not among the 2 inputs"));
    Ok(())
}

#[test]
fn a_wrong_rule_for_forward_mode_is_rejected() -> Result<()> {
    let x = Tensor::new([0.0, 1.0, -1.0])?;
    let exp = CustomOp::new("exp", |[x]| Ok([x.exp()?]), |[g], _, [y]| Ok([g * y]));
    let check = |op: CustomOp<1, 1>| gradcheck(|[x]| op.call([x]), [&x]);
    check(exp.clone().with_jvp(|[t], _, [y]| Ok([t * y])))?;
    let error = check(exp.clone().with_jvp(|[t], [x], _| Ok([t * x.abs()?.exp()?]))).unwrap_err();
    assert!(error.message().contains("input 0 at [2] is 2.718") && error.message().contains("forward mode"), "{error}");
    assert!(check(exp.clone().with_jvp(|_, _, [y]| Ok([y.clone()]))).is_err());
    assert!(check(exp.clone().with_jvp(|[t], _, _| Ok([t.sum(..)?]))).unwrap_err().message().contains("does not fit"));

    check(exp.clone())?;
    let demanded = gradcheck_with(|[x]| exp.call([x]), [&x], |o| o.check_forward_ad(true));
    assert!(demanded.unwrap_err().message().contains("with_jvp"));
    Ok(())
}

#[test]
fn an_op_that_is_wrong_under_vmap_is_rejected() -> Result<()> {
    // Under `vmap` a tensor has no address.
    let by_address = CustomOp::new(
        "by_address",
        |[x]| Ok([x.mul(if x.data_ptr().is_null() { 3 } else { 2 })?]),
        |[g], _, _| Ok([g.mul(2)?]),
    );
    let x = Tensor::new([1.0, 2.0])?;
    let error = gradcheck(|[x]| by_address.call([x]), [&x]).unwrap_err();
    assert!(error.message().starts_with("output 0 at [0] is 3 under vmap, but 2 without it"), "{error}");

    let reading = CustomOp::new("reading", |[x]| Ok([Tensor::new(x.to_vec::<f64>()?)?]), |[g], _, _| Ok([g.clone()]));
    gradcheck(|[x]| reading.call([x]), [&x])?;
    assert!(gradcheck_with(|[x]| reading.call([x]), [&x], |o| o.check_batched_grad(true)).is_err());
    Ok(())
}

#[test]
fn a_backward_pass_that_varies_is_held_to_nondet_tol() -> Result<()> {
    let drift = Mutex::new(1.0);
    let backward = move |[g]: &[Tensor; 1], _: &_, _: &_| {
        let mut factor = drift.lock().unwrap();
        *factor += 1e-9;
        Ok([g.mul(*factor)?])
    };
    let varying = CustomOp::new("varying", |[x]| Ok([x.clone()]), backward);
    let check =
        |tolerance: f64| gradcheck_with(|[x]| varying.call([x]), [Tensor::new([1.0])?], |o| o.nondet_tol(tolerance));
    check(1e-6)?;
    assert!(check(0.0).unwrap_err().message().contains("nondet_tol"));
    Ok(())
}
