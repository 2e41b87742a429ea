//! Derivatives and transforms of ops whose intermediate values would leave the range of their dtype.

use tapegrad_autograd::Autograd;
use tapegrad_autograd::func::{grad, jvp, vmap};
use tapegrad_tensor::{Combine, DType, Result, Tensor};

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

/// The gradient of the sum of a `function` of `x` in half precision, which must be that in f64 but for its last
/// rounding.
fn check_half_gradient(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Result<()> {
    let gradient = |x: &Tensor| grad(|x| function(x)?.sum(..), x)?.to(DType::F64);
    let expected = gradient(&x.to(DType::F64)?)?;
    assert!(gradient(x)?.allclose_with(&expected, |o| o.rtol(0.01).atol(0.0))?, "expected {expected}");
    Ok(())
}

#[test]
fn gradients_of_halves_are_rounded_only_at_the_end() -> Result<()> {
    let full = |shape: &[usize], value: f64, dtype| Tensor::full_with(shape, value, |o| o.dtype(dtype));
    let first = |count: usize| Tensor::zeros_with(count, |o| o.dtype(DType::I64));
    check_half_gradient(&full(&[20_000, 4], 0.0, DType::BF16)?, |table| table.index_select(0, first(1000)?))?;
    check_half_gradient(&full(&[1], 1.0, DType::BF16)?, |x| Tensor::new(0.999f64)?.pow(x))?;
    check_half_gradient(&full(&[70_000], 1.0, DType::F16)?, |x| x.amax(..))?;
    check_half_gradient(&full(&[300], 1000.0, DType::BF16)?, |x| x.logcumsumexp(0))?;
    let factors = Tensor::new([300.0, 300.0, 0.001, 0.001])?.to(DType::F16)?;
    check_half_gradient(&factors, |x| x.prod(..))?;
    check_half_gradient(&factors, |x| x.new_ones(1)?.scatter_reduce(0, first(4)?, x, Combine::Prod))
}

#[test]
fn a_small_update_of_halves_is_that_of_a_small_table() -> Result<()> {
    let index = Tensor::arange(600)?.remainder(7)?.reshape([2, 300])?;
    let source = Tensor::arange(600)?.reshape([2, 300])?.cos()?.add(1)?.to(DType::BF16)?;
    let update = |width: usize| source.new_ones([2, width])?.scatter_add(1, &index, &source)?.narrow(1, 0, 8);
    assert_eq!(update(9000)?.to_vec::<f32>()?, update(8)?.to_vec::<f32>()?);
    Ok(())
}
