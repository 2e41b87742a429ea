//! The operators, each as a function of public ops. Every module has one table of them.

mod attention;
mod control;
mod conv;
mod create;
mod detection;
mod elementwise;
mod index;
mod linalg;
mod norm;
mod packing;
mod pool;
mod quantized;
mod recurrent;
mod reduce;
mod resize;
mod shape;
mod signal;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tapegrad_tensor::{DType, Result, Tensor};

use super::call::Call;

/// The newest version of the default operator set that is known.
pub(super) const NEWEST_OPSET: i64 = 29;

type Outputs = Vec<Tensor>;

pub(super) struct Operator {
    /// With its domain in front, unless that is the default one.
    pub name: &'static str,
    /// The names of the attributes that it knows, between spaces. A node with any other is refused.
    attributes: &'static str,
    /// The floating-point inputs that are settings or statistics, and so are not trained.
    pub fixed: &'static [usize],
    pub run: fn(&Call<'_>) -> Result<Outputs>,
}

impl Operator {
    pub(super) fn has_attribute(&self, name: &str) -> bool {
        self.attributes.split_whitespace().any(|known| known == name)
    }
}

/// Declares a module's `OPERATORS`. A row is `"Name" ("attributes") fixed [inputs] => |call| outputs;`, where the
/// attributes and the fixed inputs may be left out, and the outputs are a `Result` of one tensor or of several.
macro_rules! operators {
    ($($name:literal $(($attributes:literal))? $(fixed $fixed:tt)? => |$call:ident| $outputs:expr;)*) => {
        pub(super) const OPERATORS: &[super::Operator] = &[$(super::Operator {
            name: $name,
            attributes: concat!($($attributes)?),
            fixed: operators!(@fixed $($fixed)?),
            run: |$call| super::IntoOutputs::into_outputs($outputs),
        }),*];
    };
    (@fixed) => { &[] };
    (@fixed $fixed:tt) => { &$fixed };
}

use operators;

trait IntoOutputs {
    fn into_outputs(self) -> Result<Outputs>;
}

impl IntoOutputs for Result<Tensor> {
    fn into_outputs(self) -> Result<Outputs> {
        Ok(vec![self?])
    }
}

impl IntoOutputs for Result<Outputs> {
    fn into_outputs(self) -> Result<Outputs> {
        self
    }
}

const FAMILIES: [(&str, &[Operator]); 17] = [
    ("Element-wise", elementwise::OPERATORS),
    ("Creation", create::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Indexing", index::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Products", linalg::OPERATORS),
    ("Convolution", conv::OPERATORS),
    ("Pooling", pool::OPERATORS),
    ("Resampling", resize::OPERATORS),
    ("Norms and losses", norm::OPERATORS),
    ("Attention", attention::OPERATORS),
    ("Recurrent layers", recurrent::OPERATORS),
    ("Quantization", quantized::OPERATORS),
    ("Packed formats", packing::OPERATORS),
    ("Signals", signal::OPERATORS),
    ("Detection", detection::OPERATORS),
    ("Control flow", control::OPERATORS),
];

pub(super) fn find(domain: &str, op_type: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<BTreeMap<(&str, &str), &Operator>> = LazyLock::new(|| {
        let all = FAMILIES.iter().flat_map(|(_, operators)| *operators);
        all.map(|operator| (operator.name.rsplit_once('.').unwrap_or(("", operator.name)), operator)).collect()
    });
    BY_NAME.get(&(domain, op_type)).copied()
}

/// The operators that can be imported, as the Markdown table that the manual shows.
pub fn operator_table() -> String {
    let row = |(family, operators): &(&str, &[Operator])| {
        let mut names: Vec<_> = operators.iter().map(|operator| operator.name).collect();
        names.sort_unstable();
        format!("| {family} | `{}` |\n", names.join("`, `"))
    };
    format!("| Family | Operators |\n|---|---|\n{}", FAMILIES.iter().map(row).collect::<String>())
}

/// Half-precision values as f32, for a formula of several steps that should be rounded once.
fn widened(x: &Tensor) -> Result<Tensor> {
    if matches!(x.dtype(), DType::F16 | DType::BF16) { x.to(DType::F32) } else { Ok(x.clone()) }
}

/// The integers below `count`, on the device of `like`.
fn positions(count: usize, like: &Tensor) -> Result<Tensor> {
    Tensor::arange_with(count, |o| o.device(like.device()))
}

/// A vector as a tensor of `rank` dimensions, along the one at `axis`.
fn along(vector: &Tensor, axis: usize, rank: usize) -> Result<Tensor> {
    vector.reshape((0..rank).map(|dim| if dim == axis { -1 } else { 1 }).collect::<Vec<i64>>())
}
