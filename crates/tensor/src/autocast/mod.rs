//! Mixed precision: a scope in which each op computes in the float dtype that suits it.
//!
//! An op that has a [`Policy`] begins by asking for a [`Scope`]. If it gets one, it converts its operands and
//! calls itself again. Autocast is paused meanwhile, so the steps of a composite are not converted a second time.

mod policy;

pub(crate) use self::policy::Policy;
use self::policy::Precision;
use crate::call::apply;
use crate::cast_cache::{self, CAST};
use crate::modes::{AutocastPause, Modes};
use crate::primitive::Primitive;
use crate::{DType, Result, Tensor, ensure};

/// Runs `body` in mixed precision, with PyTorch's policy: products, convolutions and attention compute in `dtype`,
/// which is bf16 or f16, and losses and decompositions in f32. Parameters and their gradients stay as they are.
///
/// f32 turns it off, also inside another scope. It affects this thread only, and never f64 tensors, backward passes
/// or optimizers. A tensor that `body` uses several times is converted once.
///
/// ```
/// # use tapegrad_tensor::*;
/// let x = Tensor::ones([8, 4])?;
/// let weight = Tensor::ones([2, 4])?;
/// let y = autocast(DType::BF16, || x.linear(&weight))?;
/// let loss = autocast(DType::BF16, || y.mse_loss(3.0))?;
/// assert_eq!((y.dtype(), loss.dtype()), (DType::BF16, DType::F32));
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("amp"))]
#[track_caller]
pub fn autocast<R>(dtype: DType, body: impl FnOnce() -> Result<R>) -> Result<R> {
    ensure!(is_eligible(dtype), DType, "autocast", "the dtype must be bf16, f16 or f32, but is {dtype}");
    let lower = Some(dtype).filter(|&dtype| dtype != DType::F32);
    Modes::changed(|modes| modes.autocast = lower, || cast_cache::keep(body))
}

/// The dtype that [`autocast`] has products compute in, if this thread is inside it.
#[doc(alias("is_autocast_enabled", "get_autocast_dtype"))]
#[inline]
pub fn autocast_dtype() -> Option<DType> {
    Modes::read(|modes| modes.autocast)
}

fn is_eligible(dtype: DType) -> bool {
    matches!(dtype, DType::BF16 | DType::F16 | DType::F32)
}

/// One op under autocast, which is paused for as long as this lives.
pub(crate) struct Scope {
    /// What the operands are converted to.
    dtype: DType,
    _pause: AutocastPause,
}

impl Scope {
    /// `None` outside autocast, and if the policy has no precision for the operands' device.
    #[inline]
    pub(crate) fn enter<'a>(policy: Policy, operands: impl IntoIterator<Item = &'a Tensor> + Clone) -> Option<Self> {
        let lower = autocast_dtype()?;
        let on_cpu = operands.clone().into_iter().all(|operand| operand.device().is_cpu());
        let dtype = match if on_cpu { policy.cpu } else { policy.cuda }? {
            Precision::Lower => lower,
            Precision::Full => DType::F32,
            Precision::Widest => {
                let dtypes = operands.into_iter().map(Tensor::dtype).filter(|&dtype| is_eligible(dtype));
                dtypes.reduce(DType::promote).unwrap_or(DType::F32)
            }
        };
        Some(Self { dtype, _pause: AutocastPause::start() })
    }

    /// An operand in the op's dtype. Scalar arguments, integers and f64 pass as they are.
    #[track_caller]
    pub(crate) fn cast(&self, operand: &Tensor) -> Result<Tensor> {
        if operand.dtype() == self.dtype || !is_eligible(operand.dtype()) || operand.is_number() {
            return Ok(operand.clone());
        }
        apply(CAST, Primitive::Cast(self.dtype), [operand.clone()])
    }

    /// [`cast`](Self::cast) for an operand that may be absent.
    #[track_caller]
    pub(crate) fn cast_option(&self, operand: Option<Tensor>) -> Result<Option<Tensor>> {
        let Some(operand) = operand else { return Ok(None) };
        self.cast(&operand).map(Some)
    }
}

/// Converts an op's operands where they lie. The op runs for as long as the result is held.
#[inline]
#[track_caller]
pub(crate) fn convert(policy: Policy, operands: &mut [Tensor]) -> Result<Option<Scope>> {
    let Some(scope) = Scope::enter(policy, &*operands) else { return Ok(None) };
    for operand in operands {
        *operand = scope.cast(operand)?;
    }
    Ok(Some(scope))
}

impl Tensor {
    /// This tensor as autocast has it enter an op that has no other operand and no steps that have a policy.
    #[inline]
    #[track_caller]
    pub(crate) fn autocast_for(&self, policy: Policy) -> Result<Tensor> {
        match Scope::enter(policy, [self]) {
            Some(scope) => scope.cast(self),
            None => Ok(self.clone()),
        }
    }
}
