//! What a checkpoint can hold.

use std::collections::HashMap;
use std::sync::Arc;

use tapegrad_autograd::{Param, Placement};
use tapegrad_nn::{Module, OwnState};
use tapegrad_optim::{GradScaler, LBFGS, Optimizer, ReduceLROnPlateau, WeightAverage};
use tapegrad_tensor::{Generator, Result, Tensor, Tree, bail, tree};

use crate::data::{Dataset, Loader, StreamLoader};

/// A part of a [`Checkpoint`](crate::Checkpoint): something whose state is a tree of tensors.
pub trait State {
    /// The current state.
    fn state_dict(&self) -> Result<Tree>;

    /// Returns to a state. An error must leave `self` as it was.
    fn load_state_dict(&mut self, state: &Tree) -> Result<()>;

    /// What of its state is divided among the ranks of a job.
    #[doc(hidden)]
    fn division(&self) -> Division {
        Division::new()
    }

    /// The state, without what only other ranks have.
    #[doc(hidden)]
    fn own_state(&self) -> Result<Tree> {
        self.state_dict()
    }
}

/// Shares by the path of a tensor, or of its parent. What has none is the same on all ranks.
pub(crate) type Division = HashMap<String, Share>;

/// What this rank holds of a tensor that the ranks have divided.
#[doc(hidden)]
pub enum Share {
    Rows(Arc<dyn Placement>),
    All,
    Nothing,
}

impl Share {
    /// The share of the tensor at `path`. One without dimensions, such as a count of steps, has no rows to divide.
    pub(crate) fn of<'a>(division: &'a Division, path: &str, shape: &[usize]) -> Option<&'a Self> {
        let share = division.get(path).or_else(|| division.get(path.rsplit_once('.')?.0))?;
        (!shape.is_empty() || !matches!(share, Self::Rows(_))).then_some(share)
    }

    /// The shares of a state that has an entry under `prefix` for each of `params`, by its number.
    fn of_slices(prefix: &str, params: &[Param]) -> Division {
        let share =
            |(number, param): (usize, &Param)| Some((format!("{prefix}.{number}"), Self::Rows(param.placement()?)));
        params.iter().enumerate().filter_map(share).collect()
    }
}

impl State for OwnState<'_> {
    fn state_dict(&self) -> Result<Tree> {
        self.get()
    }

    fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        self.set(state)
    }

    fn division(&self) -> Division {
        self.placements().into_iter().map(|(key, placement)| (key, Share::Rows(placement))).collect()
    }
}

fn division_of(optimizer: &dyn Optimizer) -> Division {
    let Some((_, is_own)) = optimizer.own_part() else { return Share::of_slices("state", &optimizer.parameters()) };
    let share = |(number, is_own)| (format!("state.{number}"), if is_own { Share::All } else { Share::Nothing });
    is_own.into_iter().enumerate().map(share).collect()
}

/// For types that have both methods already, themselves or through a trait.
macro_rules! delegate {
    ($([$($generics:tt)*] $type:ty => $owner:ty, |$own:ident| $target:expr $(, { $($more:item)* })?;)*) => {$(
        impl<$($generics)*> State for $type {
            $($($more)*)?

            fn state_dict(&self) -> Result<Tree> {
                let $own = self;
                <$owner>::state_dict($target)
            }

            fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
                let $own = self;
                <$owner>::load_state_dict($target, state)
            }
        }
    )*};
}

delegate! {
    ['a] &'a dyn Module => dyn Module + 'a, |own| *own;
    ['a] &'a mut dyn Optimizer => dyn Optimizer + 'a, |own| *own, {
        fn division(&self) -> Division {
            division_of(*self)
        }

        fn own_state(&self) -> Result<Tree> {
            self.own_part().map_or(&**self as &dyn Optimizer, |(inner, _)| inner).state_dict()
        }
    };
    ['a] &'a mut dyn State => dyn State + 'a, |own| *own, {
        fn division(&self) -> Division {
            (**self).division()
        }

        fn own_state(&self) -> Result<Tree> {
            (**self).own_state()
        }
    };
    [D: Dataset] &Loader<D> => Loader<D>, |own| own;
    [B] &StreamLoader<B> => StreamLoader<B>, |own| own;
    [] GradScaler => Self, |own| own;
    [] LBFGS => Self, |own| own;
    [] ReduceLROnPlateau => Self, |own| own;
    [] WeightAverage => Self, |own| own, {
        fn division(&self) -> Division {
            Share::of_slices("averages", self.parameters())
        }
    };
}

/// For types whose state is one tensor.
macro_rules! values {
    ($($type:ty, |$own:ident| $save:expr, |$leaf:ident| $load:expr;)*) => {$(
        impl State for $type {
            fn state_dict(&self) -> Result<Tree> {
                let $own = self;
                Ok(tree! { value: $save })
            }

            fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
                let $own = self;
                let $leaf = state.leaf("value")?;
                $load;
                Ok(())
            }
        }
    )*};
}

values! {
    usize, |own| Tensor::new(*own as i64)?, |leaf| *own = leaf.item::<i64>()? as usize;
    f64, |own| Tensor::new(*own)?, |leaf| *own = leaf.item()?;
    Vec<f64>, |own| Tensor::new(own)?, |leaf| *own = leaf.to_vec()?;
    Tensor, |own| own.detach(), |leaf| *own = leaf.to(own.device())?;
    Generator, |own| Tensor::new(own.state().map(u64::cast_signed))?, |leaf| own.set_state(generator_state(leaf)?);
}

fn generator_state(leaf: &Tensor) -> Result<[u64; 2]> {
    let [seed, position] = leaf.to_vec::<i64>()?[..] else {
        bail!(Shape, "load_state_dict", "a generator's state is two numbers, not {:?}", leaf.shape());
    };
    Ok([seed as u64, position as u64])
}

/// Takes whatever leaves were saved, on the CPU.
impl State for Tree {
    fn state_dict(&self) -> Result<Tree> {
        Ok(self.clone())
    }

    fn load_state_dict(&mut self, state: &Tree) -> Result<()> {
        *self = state.clone();
        Ok(())
    }
}
