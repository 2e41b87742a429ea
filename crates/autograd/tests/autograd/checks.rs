//! The gradient checkers must reject what is wrong, and say where.

use tapegrad_autograd::{CustomOp, Param, gradcheck, gradgradcheck};
use tapegrad_tensor::{Result, Tensor};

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
        for outcome in [gradcheck(|[x]| loss.call([x]), [&x]), gradgradcheck(|[x]| loss.call([x]), [&x])] {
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
