//! Export and import as users meet them. The op table and the pretrained families have their own checks of export, and
//! `scripts/check_onnx.py` runs the format's cases for each operator.

// The derive macro emits `::tapegrad::__derive` paths.
extern crate tapegrad_nn as tapegrad;

mod bad_files;
mod case;
mod export;
mod import;
mod messages;

use tapegrad_tensor::{Result, Tensor};

#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor) {
    assert_eq!((actual.shape(), actual.dtype()), (expected.shape(), expected.dtype()));
    assert!(actual.allclose_with(expected, |o| o.rtol(1e-4).atol(1e-5)).unwrap(), "{actual} is not {expected}");
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T>, causes: &[&str]) {
    let error = outcome.err().unwrap_or_else(|| panic!("expected an error about {causes:?}")).to_string();
    assert!(causes.iter().all(|cause| error.contains(cause)), "{error}");
}

#[test]
fn the_manual_lists_the_operators() {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/onnx-operators.md")).unwrap();
    let table = tapegrad_onnx::operator_table();
    assert!(page.contains(&table), "docs/onnx-operators.md should hold this table:\n\n{table}");
}
