//! Gradients of linear algebra that finite differences on small, generic matrices do not reach.

use tapegrad_autograd::func::{grad, hessian, vmap};
use tapegrad_autograd::{Autograd, gradcheck, gradgradcheck};
use tapegrad_tensor::{DType, Result, Tensor, manual_seed};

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

/// Laplace's expansion along the first row, all of whose derivatives are those of sums and products.
fn expanded_det(a: &Tensor) -> Result<Tensor> {
    if a.numel() == 1 {
        return a.reshape(());
    }
    let mut det = a.new_zeros(())?;
    for column in 0..a.size(1)? {
        let minor = Tensor::cat([a.slice(1, ..column)?, a.slice(1, column + 1..)?], 1)?.slice(0, 1..)?;
        let sign = if column % 2 == 0 { 1 } else { -1 };
        det = det.add(a.select(0, 0)?.select(0, column)?.mul(sign)?.mul(expanded_det(&minor)?)?)?;
    }
    Ok(det)
}

#[test]
fn the_derivatives_of_det_are_those_of_its_polynomial_at_every_rank() -> Result<()> {
    manual_seed(0);
    let mut matrices = vec![Tensor::ones(3)?.diag_embed_with(|o| o.offset(1))?.to(DType::F64)?];
    for rank in (0..=4).cycle().take(15) {
        // Small whole numbers, so that many pivots are exactly zero.
        let factor = |shape: [usize; 2]| Tensor::randint(-1, 2, shape)?.to(DType::F64);
        matrices.push(factor([4, rank])?.matmul(factor([rank, 4])?)?);
    }
    for rank in 1..4 {
        // Here rounding leaves them tiny.
        matrices.push(Tensor::randn([4, rank])?.to(DType::F64)?.matmul(Tensor::randn([rank, 4])?.to(DType::F64)?)?);
    }
    let batch = Tensor::stack(&matrices, 0)?;
    let cofactors = vmap(|a| grad(expanded_det, a), &batch)?;
    assert!(distance(&grad(|a| a.det()?.sum(..), &batch)?, &cofactors)? < 1e-12);
    assert!(distance(&vmap(|a| grad(Tensor::det, a), &batch)?, &cofactors)? < 1e-12);
    let second = vmap(|a| hessian(expanded_det, a), &batch)?;
    assert!(distance(&vmap(|a| hessian(Tensor::det, a), &batch)?, &second)? < 1e-8);
    for (a, second) in matrices.iter().zip(second.unbind(0)?) {
        assert!(distance(&hessian(Tensor::det, a)?, &second)? < 1e-8, "{a}");
    }
    let complex = matrices[0].mul(tapegrad_tensor::Complex::new(1.0, 2.0))?;
    gradcheck(|[a]| a.det(), [&complex])?;
    gradgradcheck(|[a]| a.det(), [&complex])
}

#[test]
fn cofactors_are_exact_where_det_vanishes_or_underflows() -> Result<()> {
    let cofactors = |diagonal: [f32; 4]| grad(Tensor::det, &Tensor::new(diagonal)?.diag_embed()?);
    assert_eq!(cofactors([1000.0, 1.0, 0.0, 0.0])?.to_vec::<f32>()?, [0.0; 16]);
    assert_eq!(cofactors([1e-30, 1e-30, 1.0, 1.0])?.diagonal()?.to_vec::<f32>()?, [1e-30, 1e-30, 0.0, 0.0]);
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

#[test]
fn the_second_derivatives_of_det_hold_where_rows_and_columns_have_other_scales() -> Result<()> {
    manual_seed(0);
    let scales = Tensor::new([1e6f32, 1.0, 1.0, 1.0])?;
    let random = Tensor::randn([4, 4])?;
    let tiny_last = Tensor::new([1f32, 1.0, 1.0, 1e-10])?.diag_embed()?;
    for a in [scales.diag_embed()?, random.mul(&scales)?, random.mul(scales.unsqueeze(1)?)?, tiny_last] {
        let expected = hessian(expanded_det, &a.to(DType::F64)?)?;
        assert!(
            distance(&hessian(Tensor::det, &a)?, &expected)? < 1e-4 * expected.abs()?.amax(..)?.item::<f64>()?,
            "{a}"
        );
    }
    Ok(())
}

#[test]
fn det_and_inv_keep_within_the_range_of_their_results() -> Result<()> {
    assert!(distance(&Tensor::new([10f32, 0.1])?.repeat(80)?.diag_embed()?.det()?, &Tensor::new(1f32)?)? < 1e-5);
    let a = Tensor::new([[1f64, 2.0], [0.5, 3.0]])?.mul(tapegrad_tensor::Complex::new(1.0, 2.0))?;
    for scale in [1e170, 1e-170] {
        assert!(distance(&a.mul(scale)?.inv()?.mul(scale)?, &a.inv()?)? < 1e-14);
    }
    Ok(())
}

#[test]
fn lstsq_fits_a_polynomial_to_rounding() -> Result<()> {
    let x = Tensor::arange(50)?.to(DType::F64)?.div(49)?.unsqueeze(1)?;
    let powers = x.pow(Tensor::arange(16)?)?;
    assert!(distance(&powers.matmul(powers.lstsq(x.exp()?)?.solution)?, &x.exp()?)? < 1e-13);
    Ok(())
}

#[test]
fn a_scaled_loss_that_ignores_the_phases_has_a_gradient() -> Result<()> {
    manual_seed(0);
    let a = Tensor::complex(Tensor::randn([8, 8])?, Tensor::randn([8, 8])?)?;
    let polar = |a: &Tensor| a.svd().and_then(|svd| svd.u.matmul(svd.vh)?.real()?.sum(..));
    assert!(distance(&grad(|a| polar(a)?.mul(1e6), &a)?.div(1e6)?, &grad(polar, &a)?)? < 1e-4);
    assert!(grad(|a| a.svd()?.u.real()?.sum(..)?.mul(1e6), &a).is_err());
    Ok(())
}
