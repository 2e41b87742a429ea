//! The checks that tests of several families share.

use tapegrad_tensor::{Result, Tensor};

#[track_caller]
pub(crate) fn assert_near(found: &Tensor, expected: &[f64]) {
    let found = found.to_vec::<f64>().unwrap();
    let near = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| a == b || (a - b).abs() < 1e-9);
    assert!(near, "{found:?} is not {expected:?}");
}

#[track_caller]
pub(crate) fn assert_fails(result: Result<Tensor>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "{message}");
}
