//! Reductions of tracked tensors, at sizes and values that the table's rows do not reach.

use tapegrad_autograd::{Autograd, detect_anomaly};
use tapegrad_tensor::{DType, Result, Tensor};

#[test]
fn long_rows_have_the_norm_of_the_formula() -> Result<()> {
    let x = Tensor::arange(2 * 3 * 400)?.to(DType::F64)?.sin()?.reshape([2, 3, 400])?.requires_grad()?;
    let (found, expected) = (x.norm([1, 2])?, x.square()?.sum([1, 2])?.sqrt()?);
    assert!(found.shape() == [2] && found.allclose(&expected)?);
    assert!(found.sum(..)?.grad([&x])?[0].allclose(&expected.sum(..)?.grad([&x])?[0])?);
    Ok(())
}

#[test]
fn a_tracked_variance_overflows_to_infinity() -> Result<()> {
    let x = Tensor::new([0.0, f64::MAX, f64::MAX])?.requires_grad()?;
    assert_eq!(detect_anomaly(|| x.var(..))?.item::<f64>()?, f64::INFINITY);
    Ok(())
}
