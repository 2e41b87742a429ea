//! The inputs on which a row is compared with PyTorch.

use tapegrad_tensor::{DType, Result, Tensor};

use super::Row;

/// Where functions have their poles, kinks, ties and limits.
const EDGES: [f64; 9] = [f64::NAN, f64::NEG_INFINITY, -2.5, -1.0, -0.0, 0.0, 0.5, 1.0, f64::INFINITY];

/// One call of a row's function.
pub(super) struct Case {
    /// The inputs, in words.
    pub(super) description: String,
    pub(super) inputs: Vec<Tensor>,
    /// Whether the gradients are compared as well as the outputs.
    pub(super) has_gradients: bool,
}

pub(super) fn cases(row: &Row) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    let (low, high) = row.range;
    for sample in &row.samples {
        let dtypes = [
            (DType::F64, row.floats),
            // The other rows compare f32 with their own f64 results.
            (DType::F32, row.floats && row.values_only && !sample.is_empty()),
            (DType::Complex128, row.complex),
            (DType::I64, row.integers),
        ];
        for (dtype, _) in dtypes.into_iter().filter(|&(_, applies)| applies) {
            cases.push(Case {
                description: format!("{dtype:?} {sample:?} from {low} to {high}"),
                inputs: row.inputs(sample, dtype)?,
                has_gradients: dtype.is_inexact() && !row.values_only,
            });
        }
    }
    if row.edges {
        let inputs = (0..row.samples[0].len()).map(edges_for_input).collect::<Result<_>>()?;
        cases.push(Case { description: "edges".into(), inputs, has_gradients: false });
    }
    Ok(cases)
}

/// Each input has the edges along a dimension of its own.
fn edges_for_input(position: usize) -> Result<Tensor> {
    let mut shape = vec![1; position + 1];
    shape[0] = EDGES.len();
    Tensor::from_slice(&EDGES, shape)
}
