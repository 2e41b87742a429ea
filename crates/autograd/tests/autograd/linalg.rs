//! Gradients of linear algebra that finite differences on small, generic matrices do not reach.

use tapegrad_autograd::{Autograd, gradcheck, gradgradcheck};
use tapegrad_tensor::{DType, Result, Tensor};

fn distance(a: &Tensor, b: &Tensor) -> Result<f64> {
    a.sub(b)?.abs()?.amax(..)?.item()
}

#[test]
fn a_large_cholesky_gives_the_inverse_as_the_gradient_of_logdet() -> Result<()> {
    let (side, identity) = (131, Tensor::eye(131)?.to(DType::F64)?);
    let x = Tensor::arange(side)?.to(DType::F64)?.mul(0.7)?;
    let a = x.unsqueeze(1)?.sub(&x)?.abs()?.neg()?.exp()?.unsqueeze(0)?.requires_grad()?;
    let logdet = a.cholesky()?.squeeze(0)?.diagonal()?.log()?.sum(..)?.mul(2)?;
    let [inverse] = logdet.grad_with([&a], |o| o.create_graph(true))?;
    assert!(distance(&inverse.detach().matmul(a.detach())?, &identity)? < 1e-10);
    // The gradient of the trace of the inverse is minus its square.
    let [second] = inverse.mul(&identity)?.sum(..)?.grad([&a])?;
    assert!(distance(&second, &inverse.detach().matrix_power(2)?.neg()?)? < 1e-10);
    Ok(())
}

#[test]
fn det_is_differentiable_where_it_is_zero() -> Result<()> {
    let rank_two = [[1.0f64, 2.0, 4.0], [2.0, 4.0, 8.0], [1.0, 0.0, 3.0]];
    let rank_one = [[1.0, 2.0, 4.0], [2.0, 4.0, 8.0], [0.0, 0.0, 0.0]];
    for a in [rank_two, rank_one, [[0.0; 3]; 3]] {
        gradcheck(|[a]| a.det(), [&Tensor::new(a)?])?;
        gradgradcheck(|[a]| a.det(), [&Tensor::new(a)?])?;
    }
    Ok(())
}

#[cfg(feature = "spectral")]
#[test]
fn repeated_values_and_free_phases() -> Result<()> {
    gradcheck(|[a]| a.pinv(), [&Tensor::eye(2)?.to(DType::F64)?])?;
    let a = Tensor::new([[2.0f64, 1.0], [1.0, 3.0]])?.to(DType::Complex128)?.requires_grad()?;
    let error = a.eigh()?.eigenvectors.imag()?.sum(..)?.backward().unwrap_err();
    assert!(error.message().contains("phase"), "{error}");
    Ok(())
}
