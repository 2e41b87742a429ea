//! The update of Adam and AdamW.

use smallvec::SmallVec;

/// The numbers of one update of one parameter `p`:
///
/// ```text
/// g = grad_scale × grad + coupled_decay × p
/// m = β₁ m + (1 - β₁) g
/// v = β₂ v + (1 - β₂) g²
/// p = shrink × p - step_size × m / (√v × root_scale + eps)
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Coefficients {
    /// 1 to minimise and -1 to maximise.
    pub grad_scale: f64,
    /// Adam's weight decay.
    pub coupled_decay: f64,
    /// `1 - lr × weight_decay` for AdamW, and otherwise 1.
    pub shrink: f64,
    /// β₁ and β₂.
    pub betas: [f64; 2],
    /// `lr / (1 - β₁ᵗ)`.
    pub step_size: f64,
    /// `1 / √(1 - β₂ᵗ)`.
    pub root_scale: f64,
    /// Added to the denominator.
    pub eps: f64,
}

/// One parameter's update. The arrays have one shape and any layouts. Their dtype is f32 or f64, but beside f32 moments
/// the parameter and its gradient may be f16 or bf16.
pub struct Update<'a, A> {
    /// The parameter, then `m` and `v`, then for AMSGrad the largest `v` so far, which replaces `v` under the root.
    pub state: SmallVec<[&'a mut A; 4]>,
    /// The parameter's gradient.
    pub grad: &'a A,
    /// The numbers in the formula.
    pub coefficients: Coefficients,
}
