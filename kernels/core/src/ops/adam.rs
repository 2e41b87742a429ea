//! The update of Adam and AdamW.

use smallvec::SmallVec;

use crate::family::Holder;
use crate::signature::{gives, require, single};
use crate::{Array, Backend, DType, Family, Memory, Result, Signature, Signatures};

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

/// `[grads.., states.., condition?] -> []`: one step of Adam for each gradient, with its parameter and moments as its
/// state, unless the condition is false. Unlike every other primitive, it leaves its results where its inputs lie.
#[derive(Clone, Debug, PartialEq)]
pub struct Adam(pub Vec<AdamStep>);

/// One parameter's share of [`Adam`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdamStep {
    /// The numbers in the formula.
    pub coefficients: Coefficients,
    /// How many arrays its state has: the parameter, two moments, and for AMSGrad the largest second moment.
    pub state_len: usize,
}

/// The kernel of [`Adam`].
pub trait AdamKernels<M> {
    /// Applies the updates in place, unless there is a `condition`, which is one bool, and that is false.
    fn adam(self, updates: &mut [Update<'_, Array<M>>], condition: Option<&Array<M>>) -> Result<()>;
}

impl Family for Adam {
    fn outputs(&self, inputs: &[Signature]) -> Option<Signatures> {
        let (grads, mut rest) = inputs.split_at_checked(self.0.len())?;
        for (step, grad) in self.0.iter().zip(grads) {
            let (param, moments) = rest.split_off(..step.state_len)?.split_first()?;
            require(grad.dtype.is_floating_point() && param == grad)?;
            let moment = grad.with_dtype(grad.dtype.promote(DType::F32));
            require((2..=3).contains(&moments.len()) && moments.iter().all(|given| *given == moment))?;
        }
        require(rest.is_empty() || *single(rest)? == Signature::new(&[], DType::Bool))?;
        gives([])
    }

    fn add_batch_dim(&mut self) -> bool {
        false
    }

    fn run<M: Memory>(&self, backend: impl Backend<M>, inputs: &mut [impl Holder<M>]) -> Result<Vec<Array<M>>> {
        let (grads, rest) = inputs.split_at_mut(self.0.len());
        let (states, condition) = rest.split_at_mut(self.0.iter().map(|step| step.state_len).sum());
        let mut states = states.iter_mut().map(Holder::array_mut);
        let mut updates = Vec::with_capacity(grads.len());
        for (step, grad) in self.0.iter().zip(&*grads) {
            let mut state = SmallVec::new();
            states.by_ref().take(step.state_len).for_each(|array| state.push(array));
            updates.push(Update { state, grad: grad.array(), coefficients: step.coefficients });
        }
        backend.adam(&mut updates, condition.first().map(Holder::array))?;
        Ok(Vec::new())
    }
}
