//! Loss functions, as methods of the prediction. They compute f16 and bf16 in f32.

mod classification;
mod ctc;
mod margin;
mod probability;
mod regression;

pub use classification::*;
pub use ctc::*;
pub use margin::*;
pub use probability::*;
pub use regression::*;

use crate::ops::elementwise::promotion::{broadcast_shape, result_type};
use crate::{DType, ErrorKind, Result, Tensor, bail, ensure, options};

/// How the losses of single elements or samples become a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reduction {
    /// They are returned as they are.
    None,
    /// Their mean, which is NaN if there are none.
    Mean,
    /// Their sum.
    Sum,
    /// Their sum, divided by the size of the first dimension: the true divergence per sample for `kl_div`.
    BatchMean,
}

options! {
    /// The options of losses that have only a reduction.
    LossOptions {
        /// How the losses are combined.
        reduction: Reduction = Reduction::Mean,
    }
}

impl Reduction {
    #[track_caller]
    fn apply(self, losses: Tensor, dtype: DType) -> Result<Tensor> {
        match self {
            Self::None => losses,
            Self::Mean => losses.mean(..)?,
            Self::Sum => losses.sum(..)?,
            Self::BatchMean => losses.sum(..)?.div(*losses.shape().first().unwrap_or(&1) as f64)?,
        }
        .into_dtype(dtype)
    }

    /// Like `apply`, but the mean divides by the sum of `weights`.
    #[track_caller]
    fn apply_weighted(self, losses: Tensor, weights: &Tensor, dtype: DType) -> Result<Tensor> {
        if self == Self::Mean { losses.sum(..)?.div(weights.sum(..)?)?.to(dtype) } else { self.apply(losses, dtype) }
    }
}

/// Declares each op's plain method and its `_with` form. The latter converts its arguments, and calls the
/// function of the same name, which takes the op's name, an array of all tensors and the options.
macro_rules! functions {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $with:ident($($operand:ident),*) -> $options:ty;)*
    ) => {
        #[$heading]
        impl $crate::Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, $($operand: impl $crate::AsTensor),*) -> $crate::Result<$crate::Tensor> {
                self.$with($($operand,)* |o| o)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with options.")]
            #[track_caller]
            pub fn $with(
                &self,
                $($operand: impl $crate::AsTensor,)*
                options: impl FnOnce($options) -> $options,
            ) -> $crate::Result<$crate::Tensor> {
                let mut operands = [self.clone(), $($operand.to_tensor()?),*];
                let options = options(Default::default());
                let _scope = $crate::autocast::convert($crate::autocast::Policy::FULL, &mut operands)?;
                $name(stringify!($name), operands, options)
            }
        )*}
    };
}

pub(crate) use functions;

/// The floating-point dtype that `operands` promote to, and the operands in the dtype that it is computed in.
#[track_caller]
pub(crate) fn widen_all<const N: usize>(op: &'static str, mut operands: [Tensor; N]) -> Result<(DType, [Tensor; N])> {
    let dtype = result_type(&operands);
    ensure!(dtype.is_floating_point(), DType, op, "expected floating-point tensors, but they are {dtype}");
    for operand in &mut operands {
        operand.to_(dtype.promote(DType::F32))?;
    }
    Ok((dtype, operands))
}

#[track_caller]
fn ensure_shape(op: &'static str, what: &str, tensor: &Tensor, shape: &[usize]) -> Result<()> {
    ensure!(tensor.shape() == shape, Shape, op, "the {what} must be {shape:?}, but is {:?}", tensor.shape());
    Ok(())
}

/// Checks that the operands broadcast to the shape of one of them. Otherwise each sample would be compared with every
/// other one, as when predictions `[N, 1]` meet targets `[N]`, and a model would learn only their mean.
#[track_caller]
fn ensure_paired(op: &'static str, operands: &[&Tensor]) -> Result<()> {
    let shapes = operands.iter().map(|operand| operand.shape());
    let common = broadcast_shape(op, shapes.clone())?;
    let is_whole =
        |shape: &[usize]| common.strip_suffix(shape).is_some_and(|added| added.iter().all(|&size| size == 1));
    if shapes.clone().any(is_whole) {
        return Ok(());
    }
    let shapes: Vec<String> = shapes.map(|shape| format!("{shape:?}")).collect();
    bail!(
        Shape,
        op,
        "the shapes {} would broadcast to {common:?}, and so compare all pairs; give them one shape with `squeeze` or \
         `unsqueeze`, or `expand` one of them if all pairs are meant",
        shapes.join(" and ")
    )
}

/// Fails with `rule` and an offending value unless all of `values` are from `low` to `high`.
#[track_caller]
fn ensure_within(op: &'static str, rule: &str, values: &Tensor, [low, high]: [f64; 2]) -> Result<()> {
    if values.is_empty() || values.device().is_meta() {
        return Ok(());
    }
    for extreme in [values.detach().amin(..)?, values.detach().amax(..)?] {
        match extreme.item::<f64>() {
            Ok(value) if value < low || value > high => bail!(Argument, op, "{rule}, but one is {value}"),
            // Under vmap the values cannot be read.
            Err(error) if error.kind() != ErrorKind::Autograd => return Err(error),
            _ => {}
        }
    }
    Ok(())
}
