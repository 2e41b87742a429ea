//! Options as part of a saved state, so that a resumed run goes on with those that it had, as in PyTorch.

use tapegrad_tensor::{Result, Tensor, bail};

use crate::saved::Saved;
use crate::{AdjustLr, LineSearch};

/// Declares options as `options!` does, and makes each a leaf of the saved state.
macro_rules! saved_options {
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty $(= $default:expr)?,)* })*) => {$(
        tapegrad_tensor::options! { $(#[$doc])* $name { $($(#[$field_doc])* $field: $type $(= $default)?,)* } }

        impl $crate::saved_options::Fields for $name {
            fn fields(&mut self) -> Vec<(&'static str, &mut dyn $crate::saved_options::Numbers)> {
                vec![$((stringify!($field), &mut self.$field)),*]
            }
        }
    )*};
}

pub(crate) use saved_options;
pub(crate) use sealed::{Fields, Numbers};

mod sealed {
    pub trait Fields: Clone {
        /// Each option with its name.
        fn fields(&mut self) -> Vec<(&'static str, &mut dyn Numbers)>;
    }

    /// An option as a list of numbers.
    pub trait Numbers {
        fn get(&self) -> Vec<f64>;
        /// False if the numbers stand for no value.
        fn set(&mut self, numbers: &[f64]) -> bool;
    }
}

impl Saved {
    /// Puts each option under its name after `prefix`: a single number, or else a vector.
    #[track_caller]
    pub(crate) fn put_options(&mut self, prefix: &str, options: &impl Fields) -> Result<()> {
        for (name, field) in options.clone().fields() {
            self.put(format!("{prefix}{name}"), Tensor::new(field.get())?.squeeze(..)?);
        }
        Ok(())
    }

    /// `options` with those that were saved. Any that the state lacks stay as they are.
    #[track_caller]
    pub(crate) fn take_options<T: Fields>(&mut self, prefix: &str, options: &T) -> Result<T> {
        let mut options = options.clone();
        for (name, field) in options.fields() {
            let path = format!("{prefix}{name}");
            let Some(leaf) = self.take_any(&path) else { continue };
            if leaf.numel() > 3 || !field.set(&leaf.to_vec()?) {
                bail!(Format, self.op, "the saved `{path}` is no value of that option: {leaf}");
            }
        }
        Ok(options)
    }
}

macro_rules! numbers {
    ($($type:ty: |$own:pat_param| $get:expr, { $($numbers:pat $(if $guard:expr)? => $value:expr),* };)*) => {$(
        impl Numbers for $type {
            fn get(&self) -> Vec<f64> {
                let $own = *self;
                Vec::from_iter($get)
            }

            fn set(&mut self, numbers: &[f64]) -> bool {
                *self = match *numbers {
                    $($numbers $(if $guard)? => $value,)*
                    _ => return false,
                };
                true
            }
        }
    )*};
}

numbers! {
    f64: |x| [x], { [x] => x };
    (f64, f64): |(a, b)| [a, b], { [a, b] => (a, b) };
    (f64, f64, f64): |(a, b, c)| [a, b, c], { [a, b, c] => (a, b, c) };
    Option<f64>: |x| x, { [] => None, [x] => Some(x) };
    bool: |x| [f64::from(x)], { [0.0] => false, [1.0] => true };
    usize: |x| [x as f64], { [x] if is_count(x) => x as usize };
    Option<usize>: |x| x.map(|x| x as f64), { [] => None, [x] if is_count(x) => Some(x as usize) };
    Option<LineSearch>: |x| x.map(|x| f64::from(x as u8)), { [] => None, [0.0] => Some(LineSearch::StrongWolfe) };
    AdjustLr: |x| [f64::from(x as u8)],
        { [0.0] => Self::Original, [1.0] => Self::MatchRmsAdamW, [2.0] => Self::SpectralUnclamped };
}

fn is_count(number: f64) -> bool {
    number >= 0.0 && number.fract() == 0.0
}
