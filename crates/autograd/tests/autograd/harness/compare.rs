//! Comparing tensors within a tolerance.

use tapegrad_tensor::{Complex, Result, Tensor, ensure};

/// Each of `actual` must have the shape and, within `tolerance` of the largest finite one, the values of its partner.
pub(crate) fn all(actual: &[Tensor], expected: &[Tensor], tolerance: f64) -> Result<()> {
    ensure!(actual.len() == expected.len(), Shape, "table", "{} results, not {}", actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        one(index, actual, expected, tolerance)?;
    }
    Ok(())
}

/// The same for one result, which is number `index` of its list.
pub(super) fn one(index: usize, actual: &Tensor, expected: &Tensor, tolerance: f64) -> Result<()> {
    let got = actual.to_vec::<Complex<f64>>()?;
    let wanted = expected.to_vec::<Complex<f64>>()?;
    let scale = wanted.iter().map(|value| value.norm()).filter(|size| size.is_finite()).fold(1.0, f64::max);
    let close = |(a, b): (&Complex<f64>, &Complex<f64>)| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).norm() <= tolerance * scale
    };
    let agrees = actual.shape() == expected.shape() && got.iter().zip(&wanted).all(close);
    ensure!(agrees, Numerical, "table", "result {index} is\n{actual:.12}\nand not\n{expected:.12}");
    Ok(())
}

/// Panics unless the tensors have one shape and nearly the same values.
#[track_caller]
pub(crate) fn assert_close(actual: &Tensor, expected: &Tensor, tolerance: f64) {
    all(std::slice::from_ref(actual), std::slice::from_ref(expected), tolerance).unwrap();
}
