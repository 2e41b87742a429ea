//! Losses and distances, against values worked out from their definitions.

use tapegrad_tensor::*;

#[track_caller]
fn assert_values(actual: Result<Tensor>, expected: &[f64]) {
    let actual = actual.unwrap().to_vec::<f64>().unwrap();
    let close = |(a, b): (&f64, &f64)| a == b || (a - b).abs() < 1e-6;
    assert!(actual.len() == expected.len() && actual.iter().zip(expected).all(close), "{actual:?} is not {expected:?}");
}

#[test]
fn ignored_targets_leave_the_divisor_too() -> Result<()> {
    let log_p = Tensor::new([[0.5, 0.5], [0.0, 1.0], [0.75, 0.25f64]])?.log()?;
    let (targets, weight) = (Tensor::new([0i64, -100, 1])?, Tensor::new([1.0, 3.0f64])?);
    assert_values(log_p.cross_entropy(&targets), &[1.5 * 2f64.ln()]);
    assert_values(log_p.nll_loss_with(&targets, |o| o.weight(&weight)), &[1.75 * 2f64.ln()]);
    Ok(())
}

#[test]
fn binary_cross_entropy_is_finite_at_the_extremes() -> Result<()> {
    let (targets, each) = (Tensor::new([1.0f32, 0.0, 1.0])?, Reduction::None);
    let (logits, p) = (Tensor::new([60.0f32, 60.0, -130.0])?, Tensor::new([1.0f32, 1.0, 0.0])?);
    assert_values(logits.binary_cross_entropy_with_logits_with(&targets, |o| o.reduction(each)), &[0.0, 60.0, 130.0]);
    assert_values(p.binary_cross_entropy_with(&targets, |o| o.reduction(each)), &[0.0, 100.0, 100.0]);
    Ok(())
}

#[test]
fn a_half_loss_is_computed_in_f32() -> Result<()> {
    let mut x = Tensor::zeros(16)?.to(DType::F16)?;
    x.set(s![0], 512)?;
    assert_values(x.mse_loss(0.0), &[16384.0]);
    Ok(())
}

#[test]
fn margins_between_classes() -> Result<()> {
    let scores = Tensor::new([[0.1, 0.2, 0.4, 0.8f64]])?;
    assert_values(scores.multi_margin_loss(Tensor::new([3i64])?), &[(0.3 + 0.4 + 0.6) / 4.0]);
    assert_values(scores.multilabel_margin_loss(Tensor::new([[3i64, 0, -1, 1]])?), &[(0.4 + 0.6 + 1.1 + 1.3) / 4.0]);
    Ok(())
}

#[test]
fn ctc_counts_the_paths_that_spell_the_target() -> Result<()> {
    // Each of the eight paths over three steps is equally likely. Six spell "1", one "1 1", and none "1 1 1".
    let (log_p, targets) = (Tensor::full([3, 4, 2], 0.5)?.log()?, Tensor::ones(6)?.to(DType::I64)?);
    let losses = log_p.ctc_loss_with(targets, [3; 4], [1, 2, 3, 0], |o| o.reduction(Reduction::None));
    assert_values(losses, &[(8.0f64 / 6.0).ln(), 8f64.ln(), f64::INFINITY, 8f64.ln()]);
    Ok(())
}

#[test]
fn no_loss_compares_all_pairs_unasked() -> Result<()> {
    let column = Tensor::full([4, 1], 0.5)?;
    let flat = column.squeeze(1)?;
    let row = column.t()?;
    for result in [
        column.mse_loss(&flat),
        flat.mse_loss(&column),
        column.l1_loss(&flat),
        column.to(DType::Complex64)?.l1_loss(&flat),
        column.huber_loss(&flat),
        column.smooth_l1_loss(&flat),
        column.binary_cross_entropy(&flat),
        column.binary_cross_entropy_with(&column, |o| o.weight(&flat)),
        column.binary_cross_entropy_with_logits(&flat),
        column.binary_cross_entropy_with_logits_with(&column, |o| o.pos_weight(&flat)),
        column.kl_div(&flat),
        column.poisson_nll_loss(&flat),
        column.gaussian_nll_loss(&flat, 1.0),
        column.soft_margin_loss(&flat),
        column.hinge_embedding_loss(&flat),
        column.margin_ranking_loss(&column, &row),
        column.cosine_embedding_loss(&row, &flat),
        column.multilabel_soft_margin_loss(&flat),
        column.triplet_margin_loss(&row, &row),
    ] {
        let error = result.unwrap_err();
        assert!(error.message().contains("broadcast to [4, 4]") && error.message().contains("squeeze"), "{error}");
    }
    assert!(column.mse_loss_with(&column, |o| o.weight(&flat)).is_err());
    // One operand may grow, and dimensions of size 1 may be added to both.
    assert_values(column.expand([4, 4])?.mse_loss(&flat), &[0.0]);
    assert_values(Tensor::ones([1, 1, 1])?.mse_loss(&flat), &[0.25]);
    Ok(())
}

#[test]
fn errors_name_the_op_and_the_cause() -> Result<()> {
    let x = Tensor::ones([2, 3])?;
    for (result, op, cause) in [
        (x.cross_entropy(Tensor::new([0i64, 3])?), "cross_entropy", "index 3"),
        (x.nll_loss(Tensor::new([0i64, -1])?), "nll_loss", "index -1"),
        (x.cross_entropy(Tensor::new([0i64])?), "cross_entropy", "but is [1]"),
        (x.mul(2)?.binary_cross_entropy(&x), "binary_cross_entropy", "one is 2"),
        (x.gaussian_nll_loss(&x, -1.0), "gaussian_nll_loss", "one is -1"),
        (x.mse_loss(x.t()?), "mse_loss", "[3, 2]"),
        (x.cdist(x.t()?), "cdist", "[3, 2]"),
        (x.ctc_loss(Tensor::new([1i64])?, 3, 1), "ctc_loss", "from 0 to 2"),
    ] {
        let error = result.unwrap_err();
        assert!(error.op() == op && error.message().contains(cause), "{error}");
    }
    Ok(())
}
