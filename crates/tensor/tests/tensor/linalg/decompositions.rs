//! Linear algebra: conventions, singular matrices and errors.

use tapegrad_tensor::ops::*;
use tapegrad_tensor::{DType, ErrorKind, Result, Tensor};

use crate::assertions::assert_near;

#[test]
fn factors_follow_lapack() -> Result<()> {
    let a = Tensor::new([[3.0f64, 1.0], [4.0, 2.0]])?;
    let (lu, qr) = (a.lu_factor()?, a.geqrf()?);
    assert_near(&lu.lu, &[4.0, 2.0, 0.75, -0.5]);
    assert_eq!((lu.pivots.dtype(), lu.pivots.to_vec::<i64>()?), (DType::I32, vec![2, 2]));
    assert_near(&a.lu()?.p, &[0.0, 1.0, 1.0, 0.0]);
    assert_near(&qr.a, &[-5.0, -2.2, 0.5, 0.4]);
    assert_near(&qr.tau, &[1.6, 0.0]);
    assert_near(&qr.a.householder_product(qr.tau)?, &[-0.6, -0.8, -0.8, 0.6]);
    assert_near(&a.det()?, &[2.0]);
    assert_near(&a.inv()?, &[1.0, -0.5, -2.0, 1.5]);
    assert_near(&a.solve(Tensor::new([4.0f64, 6.0])?)?, &[1.0, 1.0]);
    Ok(())
}

#[test]
fn a_singular_matrix_is_named_or_has_a_limit() -> Result<()> {
    let a = Tensor::new([[[2.0f64, 0.0], [0.0, 2.0]], [[1.0, 1.0], [1.0, 1.0]]])?;
    for error in [a.inv().err(), a.solve(&a).err(), a.cholesky().err(), a.triu()?.sub(1)?.cholesky_inverse().err()] {
        let error = error.expect("the second matrix is singular");
        assert!(error.kind() == ErrorKind::Numerical && error.message().starts_with("batch element [1]"), "{error}");
    }
    assert_near(&a.det()?, &[4.0, 0.0]);
    assert_near(&a.logdet()?, &[4f64.ln(), f64::NEG_INFINITY]);
    assert_near(&a.cond_with(|o| o.p(1))?, &[1.0, f64::INFINITY]);
    assert_near(&a.cholesky_pivoted()?.rank, &[2.0, 1.0]);
    Ok(())
}

#[test]
fn bad_operands_are_errors() -> Result<()> {
    let (a, wide) = (Tensor::eye(2)?, Tensor::ones([2, 3])?);
    assert_eq!(wide.det().unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(a.solve(wide.t()?).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(a.to(DType::F16)?.qr().unwrap_err().kind(), ErrorKind::DType);
    assert_eq!(a.matrix_norm_with(|o| o.ord(3)).unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(a.lu_solve(Tensor::new([1, 3])?, &a).unwrap_err().message(), "pivot 3 is not from 1 to 2");
    assert_eq!(Tensor::multi_dot([&wide, &wide]).unwrap_err().kind(), ErrorKind::Shape);
    assert_eq!(a.flip(0)?.lu_with(|o| o.pivot(false)).unwrap_err().kind(), ErrorKind::Numerical);
    Ok(())
}

#[test]
fn each_exponential_in_a_batch_has_its_own_scale() -> Result<()> {
    let turn = |angle: f64| [[0.0, -angle], [angle, 0.0]];
    let found = Tensor::new([turn(0.001), turn(300.0), turn(f64::INFINITY)])?.matrix_exp()?.unbind(0)?;
    for (found, (sin, cos)) in found.iter().zip([0.001f64.sin_cos(), 300f64.sin_cos()]) {
        assert_near(found, &[cos, -sin, sin, cos]);
    }
    assert!(found[2].isnan()?.all(..)?.item::<bool>()?);
    Ok(())
}

#[test]
fn least_squares_reports_its_residuals() -> Result<()> {
    let a = Tensor::new([[1.0f64], [1.0]])?;
    let fit = a.lstsq_with(Tensor::new([1.0f64, 3.0])?, |o| o.driver(LstsqDriver::Gels))?;
    assert_near(&Tensor::cat([fit.solution, fit.residuals], 0)?, &[2.0, 2.0]);
    Ok(())
}

#[cfg(feature = "spectral")]
#[test]
fn a_low_rank_is_found() -> Result<()> {
    let steps = Tensor::arange(9)?.to(DType::F64)?;
    let a = steps.unsqueeze(1)?.mul(2)?.add(steps.slice(0, ..5)?)?.sin()?;
    assert_near(&a.matrix_rank()?, &[2.0]);
    for a in [a.clone(), a.t()?] {
        assert_near(&a.matmul(a.pinv()?)?.matmul(&a)?, &a.to_vec()?);
        let LowRank { u, s, v, .. } = a.svd_lowrank_with(|o| o.q(3))?;
        assert_near(&u.mul(s)?.matmul(v.t()?)?, &a.to_vec()?);
        assert_near(&a.pca_lowrank()?.s, &a.sub(a.mean(0)?)?.svdvals()?.to_vec()?);
    }
    Ok(())
}
