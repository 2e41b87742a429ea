//! What a checkpoint can hold.

use tapegrad_nn::Module;
use tapegrad_optim::{GradScaler, LBFGS, Optimizer, ReduceLROnPlateau, WeightAverage};
use tapegrad_tensor::{Generator, Result, Tensor, Tree, bail, tree};

use crate::data::{Dataset, Loader, StreamLoader};

/// A part of a [`Checkpoint`](crate::Checkpoint): something whose state is a tree of tensors.
pub trait State {
    /// The current state.
    fn state_dict(&self) -> Result<Tree>;

    /// Returns to a state. An error must leave `self` as it was.
    fn load_state_dict(&mut self, state: &Tree) -> Result<()>;
}

/// For types that have both methods already, themselves or through a trait.
macro_rules! delegate {
    ($([$($generics:tt)*] $type:ty => $owner:ty, |$own:ident| $target:expr;)*) => {$(
        impl<$($generics)*> State for $type {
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
    ['a] &'a mut dyn Optimizer => dyn Optimizer + 'a, |own| *own;
    ['a] &'a mut dyn State => dyn State + 'a, |own| *own;
    [D: Dataset] &Loader<D> => Loader<D>, |own| own;
    [B] &StreamLoader<B> => StreamLoader<B>, |own| own;
    [] GradScaler => Self, |own| own;
    [] LBFGS => Self, |own| own;
    [] ReduceLROnPlateau => Self, |own| own;
    [] WeightAverage => Self, |own| own;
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
