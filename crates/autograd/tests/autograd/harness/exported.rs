//! A row must either be refused by ONNX export, or give the same values when its model is imported.

#[path = "../../../../onnx/tests/onnx/case.rs"]
mod case;

use tapegrad_onnx::{Model, export_with};
use tapegrad_tensor::{DType, ErrorKind, Result, Tensor, ensure};

use super::{Row, compare};

const INPUTS: [&str; 8] = ["x0", "x1", "x2", "x3", "x4", "x5", "x6", "x7"];
const OUTPUTS: [&str; 12] = ["y0", "y1", "y2", "y3", "y4", "y5", "y6", "y7", "y8", "y9", "y10", "y11"];

/// A size at which export does not record a function whose example is small.
const UNRECORDED: usize = 11;

pub(super) fn check(row: &Row, sample: &[Vec<usize>]) -> Result<()> {
    // A random op has no values to compare.
    if row.torch.is_none() {
        return Ok(());
    }
    let inputs = row.inputs(sample, DType::F32)?;
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.onnx");
    // Not every row allows a dynamic first dimension.
    let first_size = inputs[0].shape().first().filter(|&&size| size > 1);
    let dynamic: Vec<_> = INPUTS
        .into_iter()
        .zip(&inputs)
        .filter(|(_, x)| x.shape().first() == first_size)
        .map(|(name, _)| (name, 0))
        .collect();
    let export = |is_dynamic: bool| {
        let function = |inputs: &[Tensor]| Ok(OUTPUTS.into_iter().zip((row.function)(inputs)?));
        export_with(&path, INPUTS.into_iter().zip(&inputs), function, |o| {
            if is_dynamic { o.dynamic("n", dynamic.clone()) } else { o }
        })
    };
    let is_dynamic = first_size.is_some() && export(true).is_ok();
    if !is_dynamic && let Err(error) = export(false) {
        let is_refusal = matches!(error.kind(), ErrorKind::Argument | ErrorKind::Device);
        ensure!(is_refusal && !error.op().is_empty(), Other, "table", "the export has failed: {error}");
        return Ok(());
    }
    let resize = |x: &Tensor| match x.shape().first() {
        size @ Some(&len) if is_dynamic && size == first_size => {
            x.index_select(0, Tensor::arange(UNRECORDED)?.remainder(len)?)
        }
        _ => Ok(x.clone()),
    };
    let resized = inputs.iter().map(resize).collect::<Result<Vec<_>>>()?;
    let inputs = if (row.function)(&resized).is_ok() { resized } else { inputs.clone() };
    let expected = (row.function)(&inputs)?;
    let tensors = INPUTS.into_iter().zip(&inputs).chain(OUTPUTS.into_iter().zip(&expected));
    case::keep(&format!("{} {sample:?}{}", row.name, if is_dynamic { " dynamic" } else { "" }), &path, tensors)?;
    compare::all(&Model::load(&path)?.run(INPUTS.into_iter().zip(&inputs))?, &expected, 1e-4)
}
