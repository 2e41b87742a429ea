//! What a row of the op table is, and the checks that every row goes through.

mod autocast;
mod case;
mod compare;
mod compiled;
mod device;
mod exported;
pub(crate) mod recording;
mod row;
pub(crate) mod source;
mod transforms;

use tapegrad_autograd::{Autograd, GradcheckOptions, checkpoint, grad_many, gradcheck_with, gradgradcheck_with};
use tapegrad_tensor::{DType, Result, Tensor, ensure};

pub(crate) use compare::assert_close;
pub(crate) use row::{Row, ints, mask, op};

/// The error allowed in bf16, against a result's largest element: five times its rounding error of 2⁻⁸.
const BF16_TOLERANCE: f64 = 2e-2;
/// The same for f16, which has three more bits.
const F16_TOLERANCE: f64 = BF16_TOLERANCE / 8.0;

/// Runs all checks on all rows, and fails with a list of what went wrong. If the tests run [`on_device`], the check is
/// instead that the device agrees with the CPU.
pub(crate) fn check(rows: Vec<Row>) {
    let check_sample = if on_device() { device::check_sample } else { check_sample };
    let mut failures = Vec::new();
    for row in &rows {
        assert!(!row.samples.is_empty(), "the row {} has no shapes", row.name);
        if !on_device() {
            failures.extend(recording::disagreements(row));
        }
        if row.values_only {
            continue;
        }
        for sample in &row.samples {
            if let Err(error) = check_sample(row, sample) {
                failures.push(format!("{} on {sample:?}: {error}", row.name));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// Whether `TAPEGRAD_TEST_DEVICE` is set, which asks for a GPU or its stand-in. Such a run reads neither the recording
/// nor the source, as `scripts/gpu-check` ships the test program alone. Its reference is the CPU, which the ordinary
/// run compares with PyTorch.
pub(crate) fn on_device() -> bool {
    std::env::var_os("TAPEGRAD_TEST_DEVICE").is_some()
}

fn check_sample(row: &Row, sample: &[Vec<usize>]) -> Result<()> {
    for dtype in [DType::F64].into_iter().chain(row.complex.then_some(DType::Complex128)) {
        let inputs = row.inputs(sample, dtype)?;
        (row.check_derivatives)(row, &inputs).map_err(|error| error.within(dtype))?;
        let expected = evaluate(row, &inputs)?;
        transforms::check(row, &inputs).map_err(|error| error.within(dtype))?;
        checkpointed(row, &inputs, &expected).map_err(|error| error.within("a checkpoint"))?;
        let strided = inputs.iter().map(scramble).collect::<Result<Vec<_>>>()?;
        compare::all(&evaluate(row, &strided)?, &expected, 1e-9).map_err(|error| error.within("a strided run"))?;
    }
    let narrow = [(DType::F32, 1e-4), (DType::F16, F16_TOLERANCE), (DType::BF16, BF16_TOLERANCE)];
    for (dtype, tolerance) in narrow.into_iter().take(if row.halves { 3 } else { 1 }) {
        check_dtype(row, &row.inputs(sample, dtype)?, dtype, tolerance).map_err(|error| error.within(dtype))?;
    }
    compiled::check(row, sample).map_err(|error| error.within("compile"))?;
    exported::check(row, sample).map_err(|error| error.within("ONNX"))?;
    autocast::check(row, &row.inputs(sample, DType::F32)?).map_err(|error| error.within("autocast"))
}

/// Checks the first and second derivatives against finite differences, more tightly than the defaults do.
fn check_derivatives<const N: usize>(row: &Row, inputs: &[Tensor]) -> Result<()> {
    let inputs: &[Tensor; N] = inputs.try_into().expect("one shape per input");
    let strict = |options: GradcheckOptions| options.eps(1e-6).atol(1e-6).rtol(1e-5).fast_mode(false);
    gradcheck_with(|inputs| (row.function)(inputs), inputs.each_ref(), strict)?;
    gradgradcheck_with(|inputs| (row.function)(inputs), inputs.each_ref(), strict)
}

/// What a checkpoint computes again must have the same bits.
fn checkpointed(row: &Row, inputs: &[Tensor], expected: &[Tensor]) -> Result<()> {
    compare::all(&checkpoint(|inputs| evaluate(row, inputs), &inputs.to_vec())?, expected, 0.0)
}

/// A narrow dtype must be kept, and give nearly what f64 gives from the same values.
fn check_dtype(row: &Row, inputs: &[Tensor], dtype: DType, tolerance: f64) -> Result<()> {
    let wide = inputs.iter().map(|x| x.to(DType::F64)).collect::<Result<Vec<_>>>()?;
    let (actual, expected) = (evaluate(row, inputs)?, evaluate(row, &wide)?);
    for (index, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let kept = expected.dtype() != DType::F64 || actual.dtype() == dtype;
        ensure!(kept, DType, "table", "result {index} is {}", actual.dtype());
    }
    compare::all(&actual, &expected, tolerance)
}

/// The outputs of a row, followed by the gradients of its inputs for fixed gradients of the outputs.
pub(crate) fn evaluate(row: &Row, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let (outputs, gradients) = differentiate(row, inputs)?;
    Ok(outputs.into_iter().chain(gradients.into_iter().flatten()).collect())
}

/// The outputs of a row, and the gradient of each input that they depend on. `scripts/record_ops.py` gives PyTorch's
/// outputs the same gradients.
fn differentiate(row: &Row, inputs: &[Tensor]) -> Result<(Vec<Tensor>, Vec<Option<Tensor>>)> {
    let inputs = inputs.iter().map(Tensor::requires_grad).collect::<Result<Vec<_>>>()?;
    let outputs = (row.function)(&inputs)?;
    let mut seeds = Vec::new();
    for output in outputs.iter().filter(|output| output.is_tracked()) {
        let eighths: Vec<f64> = (0..output.numel()).map(|index| (index * 5 % 13) as f64 / 8.0 - 0.625).collect();
        seeds.push((output.clone(), Tensor::from_slice(&eighths, output.shape())?.to(output)?));
    }
    let gradients = grad_many(&seeds, &inputs)?;
    Ok((outputs, gradients))
}

/// The same values as a view that is transposed, stepped and offset.
fn scramble(x: &Tensor) -> Result<Tensor> {
    let reversed: Vec<usize> = (0..x.dim()).rev().collect();
    let transposed = x.permute(&reversed)?;
    Tensor::stack([transposed.ones_like()?, transposed], -1)?.copy()?.select(-1, 1)?.permute(&reversed)
}
