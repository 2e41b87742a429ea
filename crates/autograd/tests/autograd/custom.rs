//! Custom ops among the transforms.

use tapegrad_autograd::func::{Randomness, vmap, vmap_with};
use tapegrad_autograd::{Autograd, CustomOp, Param};
use tapegrad_tensor::{Result, Tensor};

#[test]
fn an_input_that_is_given_no_gradient_has_none() -> Result<()> {
    let scale = CustomOp::new("scale", |[w, x]| Ok([x.mul(w)?]), |[g], [w, _], _| Ok([None, Some(g.mul(w)?)]));
    let weight = Param::new(Tensor::new(0.0)?)?;
    let x = Tensor::new([1.0, 2.0])?.requires_grad()?;
    // Zeros that went on through the root would become NaN.
    let scaled = |x: &Tensor| scale.call([&weight.tensor()?.sqrt()?.add(3)?, x]);
    for [y] in [scaled(&x)?, vmap(scaled, &x)?] {
        let gradients = y.sum(..)?.backward()?;
        assert!(gradients.get(&weight).is_none());
        assert_eq!(gradients.wrt(&x)?.to_vec::<f64>()?, [3.0, 3.0]);
    }
    Ok(())
}

#[test]
fn its_draws_follow_the_randomness_of_vmap() -> Result<()> {
    let noisy = CustomOp::new("noisy", |[x]| Ok([x.mul(x.rand_like()?)?]), |[g], [x], [y]| Ok([g.mul(y)?.div(x)?]));
    let x = Tensor::ones([2, 4])?.requires_grad()?;
    let mapped = |randomness| vmap_with(|x| noisy.call([x]), &x, |o| o.randomness(randomness));
    assert!(mapped(Randomness::Error).unwrap_err().message().contains("randomness"));
    for randomness in [Randomness::Same, Randomness::Different] {
        let [y] = mapped(randomness)?;
        assert_eq!(y.select(0, 0)?.equal(y.select(0, 1)?)?, randomness == Randomness::Same);
        assert!(y.sum(..)?.backward()?.wrt(&x)?.equal(&y)?);
    }
    let unmapped = vmap_with(|_| noisy.call([&x]), &x, |o| o.randomness(Randomness::Different));
    assert!(unmapped.unwrap_err().message().contains("pass them in"));
    Ok(())
}
