//! The chance of success in one trial, which users give either as a probability or as a logit.

use tapegrad_tensor::{Result, Tensor, finfo};

/// Probabilities moved off 0 and 1, as in PyTorch, so that their logarithms are finite.
#[track_caller]
pub(super) fn clamped(probs: &Tensor) -> Result<Tensor> {
    let eps = finfo(probs.dtype())?.eps;
    probs.clamp(eps, 1.0 - eps)
}

/// The logarithm of the probability of one sequence of trials that has these numbers of `successes` and `failures`.
#[track_caller]
pub(super) fn log_prob_of_trials(logits: &Tensor, successes: &Tensor, failures: &Tensor) -> Result<Tensor> {
    weighted_logsigmoid(successes, logits)?.add(weighted_logsigmoid(failures, &logits.neg()?)?)
}

/// An outcome that is ruled out adds nothing where it does not occur, although its logarithm is -∞.
#[track_caller]
fn weighted_logsigmoid(weight: &Tensor, logits: &Tensor) -> Result<Tensor> {
    let is_void = weight.eq(0)?.logical_and(logits.isneginf()?)?;
    is_void.where_cond(0, logits)?.logsigmoid()?.mul(weight)
}

/// Declares families whose members are a chance of success, after at most one other parameter.
macro_rules! with_odds {
    ($(
        $(#[$doc:meta])*
        $family:ident $({ $(#[$field_doc:meta])* $field:ident: $domain:expr })?;
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub struct $family {
            $($(#[$field_doc])* pub $field: Tensor,)?
            /// The logarithms of the odds of success.
            pub logits: Tensor,
            /// The probabilities of success.
            pub probs: Tensor,
        }

        impl $family {
            /// From the logarithms of the odds of success.
            #[track_caller]
            pub fn from_logits($($field: impl AsTensor,)? logits: impl AsTensor) -> Result<Self> {
                let given = [
                    $((stringify!($field), $field.to_tensor()?, $domain),)?
                    ("logits", logits.to_tensor()?, Domain::Real),
                ];
                let [$($field,)? logits] = parameters(stringify!($family), given)?;
                Ok(Self { $($field,)? probs: logits.sigmoid()?, logits })
            }

            /// From the probabilities of success.
            #[track_caller]
            pub fn from_probs($($field: impl AsTensor,)? probs: impl AsTensor) -> Result<Self> {
                let given = [
                    $((stringify!($field), $field.to_tensor()?, $domain),)?
                    ("probs", probs.to_tensor()?, Domain::UnitInterval),
                ];
                let [$($field,)? probs] = parameters(stringify!($family), given)?;
                Ok(Self { $($field,)? logits: super::odds::clamped(&probs)?.logit()?, probs })
            }
        }

        super::distribution::own_methods!($family);
    )*};
}

pub(super) use with_odds;
