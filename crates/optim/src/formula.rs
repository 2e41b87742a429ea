//! What sets one optimizer apart from another: its options, its state and its update.

use std::fmt::Debug;

use tapegrad_tensor::{Result, Tensor, bail};

/// The options of a [`FirstOrder`](crate::FirstOrder) optimizer, which also select its formula. It is sealed.
pub trait Formula: Method {}

impl<T: Method> Formula for T {}

pub(crate) use sealed::{Job, Method};

mod sealed {
    use super::{Debug, Result, Tensor};
    use crate::saved::Saved;
    use crate::saved_options::Fields;

    pub trait Method: Fields + Debug + Default + Send + Sync + 'static {
        /// The optimizer's name, for messages.
        const NAME: &'static str;
        /// The name of the one number that it carries between steps, besides their count.
        const CARRIED: Option<&'static str> = None;
        /// Whether its state may have a size of 1 where the parameter has another.
        const FACTORED: bool = false;
        /// Whether it updates each element by itself, and so can work on a slice of a parameter.
        const IS_ELEMENTWISE: bool = true;
        /// The names of the tensors that it keeps only with some options.
        const OPTIONAL: &'static [&'static str] = &[];
        /// Whether its update takes f16 and bf16 parameters as they are, and widens them itself.
        const WIDENS: bool = false;
        /// Whether its update obeys [`Job::condition`].
        const IS_CONDITIONAL: bool = false;

        /// Checks the options.
        #[track_caller]
        fn check(&self) -> Result<()>;

        /// Refuses a parameter that it cannot train.
        #[track_caller]
        fn check_param(_param: &Tensor) -> Result<()> {
            Ok(())
        }

        /// The names of the tensors that it keeps for a parameter with this many dimensions.
        fn state(&self, rank: usize) -> &'static [&'static str];

        /// The first value of one of those tensors.
        #[track_caller]
        fn initial(&self, _name: &str, param: &Tensor, _lr: f64) -> Result<Tensor> {
            param.zeros_like()
        }

        /// The option that a schedule with momentum sets.
        fn momentum(&mut self) -> Option<&mut f64> {
            None
        }

        /// Whether a step leaves alone the rows that a sparse gradient lacks, and treats each other row by itself.
        fn is_row_wise(&self) -> bool {
            false
        }

        /// Updates all parameters of a group that have a gradient.
        #[track_caller]
        fn update(&self, jobs: &mut [Job<'_>], lr: f64) -> Result<()>;

        /// These options, with those that were saved after `prefix` in their place.
        #[track_caller]
        fn restored(&self, saved: &mut Saved, prefix: &str) -> Result<Self> {
            saved.take_options(prefix, self)
        }
    }

    /// One parameter's update. Its tensors are real, untracked and on one device. All are f32 or all f64, except that a
    /// formula which [widens](Method::WIDENS) may get a parameter and a gradient of half precision.
    pub struct Job<'a> {
        pub param: &'a mut Tensor,
        pub grad: Tensor,
        /// The number of this step for this parameter, from 1.
        pub step: f64,
        pub state: &'a mut [Tensor],
        /// Whether a tensor of the state was made for this step.
        pub is_state_new: bool,
        pub carried: &'a mut f64,
        /// A bool on the device. If it is false, no tensor may change. All jobs of one update have the same.
        pub condition: Option<&'a Tensor>,
    }
}

impl Job<'_> {
    /// The gradient to descend, with the L2 penalty's.
    #[track_caller]
    pub(crate) fn gradient(&self, maximize: bool, weight_decay: f64) -> Result<Tensor> {
        let grad = if maximize { self.grad.neg()? } else { self.grad.clone() };
        if weight_decay == 0.0 { Ok(grad) } else { grad.addcmul(&*self.param, weight_decay) }
    }

    /// Like `gradient`, but a `decoupled` decay shrinks the parameter instead.
    #[track_caller]
    pub(crate) fn decay(&mut self, maximize: bool, weight_decay: f64, decoupled: bool, lr: f64) -> Result<Tensor> {
        if decoupled && weight_decay != 0.0 {
            self.param.mul_(1.0 - lr * weight_decay)?;
        }
        self.gradient(maximize, if decoupled { 0.0 } else { weight_decay })
    }
}

/// `options` with another momentum, or another first beta.
#[track_caller]
pub(crate) fn with_momentum<F: Formula>(options: &F, value: f64) -> Result<F> {
    let mut options = options.clone();
    let Some(momentum) = options.momentum() else { bail!(Argument, F::NAME, "it has no momentum to set to {value}") };
    *momentum = value;
    options.check()?;
    Ok(options)
}

/// `average = beta × average + (1 - beta) × value`.
#[track_caller]
pub(crate) fn blend(average: &mut Tensor, value: &Tensor, beta: f64) -> Result<()> {
    average.lerp_(value, 1.0 - beta)
}

/// [`blend`] with the square of `value`. An average that has overflowed stays infinite, where `lerp` would make it NaN.
#[track_caller]
pub(crate) fn blend_square(average: &mut Tensor, value: &Tensor, beta: f64) -> Result<()> {
    average.mul_(beta)?;
    average.addcmul_(value.mul(1.0 - beta)?, value)
}
