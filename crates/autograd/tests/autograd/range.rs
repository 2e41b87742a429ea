//! Derivatives and transforms of ops whose intermediate values would leave the range of their dtype.

use tapegrad_autograd::Autograd;
use tapegrad_autograd::func::{jvp, vmap};
use tapegrad_tensor::{DType, Result, Tensor};

#[test]
fn a_zero_dim_operand_of_halves_has_unrounded_derivatives() -> Result<()> {
    let quarters = Tensor::full_with(4, 0.25, |o| o.dtype(DType::F16))?;
    let large = Tensor::new(131_072f32)?;

    let x = quarters.requires_grad()?;
    let [gradient] = x.div(&large)?.sum(..)?.mul(1024)?.grad([&x])?;
    assert_eq!(gradient.dtype(), DType::F16);
    assert_eq!(gradient.to_vec::<f32>()?, [1.0 / 128.0; 4]);

    // The factor's gradient is a sum that f16 cannot hold.
    let factor = large.requires_grad()?;
    let product = quarters.repeat(100_000)?.mul(&factor)?;
    assert_eq!(product.dtype(), DType::F16);
    assert_eq!(product.sum(..)?.grad([&factor])?[0].item::<f32>()?, 100_000.0);

    let (value, tangent) = jvp(|factor| quarters.mul(factor), &large, &large)?;
    let mapped = vmap(|factor| quarters.mul(factor), &large.unsqueeze(0)?)?;
    for result in [value, tangent, mapped] {
        assert_eq!(result.dtype(), DType::F16);
        assert_eq!(result.to_vec::<f32>()?, [32_768.0; 4]);
    }
    Ok(())
}

#[test]
fn deviations_and_norms_have_gradients_over_the_whole_range() -> Result<()> {
    type Statistic = fn(&Tensor) -> Result<Tensor>;
    let statistics: [Statistic; 3] = [|x| x.std(..), |x| x.norm(..), |x| x.norm_with(.., |o| o.p(3))];
    let ordinary = Tensor::new([3f32, -4.0, 1.0])?.requires_grad()?;
    for statistic in statistics {
        let value = statistic(&ordinary)?;
        let [gradient] = value.grad([&ordinary])?;
        for size in [1e-30, 1e-23, 2e19, 1e30] {
            let x = ordinary.detach().mul(size)?.requires_grad()?;
            assert!(statistic(&x)?.grad([&x])?[0].allclose(&gradient)?, "at {size}");
            assert!(vmap(statistic, &x.unsqueeze(0)?)?.div(size)?.allclose(&value)?, "at {size}");
        }
    }
    Ok(())
}

#[test]
fn a_variance_that_overflows_has_a_finite_gradient() -> Result<()> {
    let x = Tensor::new([1e30f32, -1e30])?.requires_grad()?;
    assert!(x.var(..)?.grad([&x])?[0].allclose(x.mul(2)?)?);
    Ok(())
}
