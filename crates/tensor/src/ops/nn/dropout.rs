//! Dropout, of elements and of whole channels.

use tapegrad_core::Sizes;
use tapegrad_core::ops::random::Distribution;

use crate::ops::elementwise::activation::{SELU_ALPHA, SELU_SCALE};
use crate::ops::in_place::in_place;
use crate::{Generator, RandomOptions, Result, Tensor, ensure, options};

options! {
    /// The options of [`Tensor::dropout_with`] and its kin.
    DropoutOptions {
        /// Whether to drop anything. Otherwise the tensor is returned as it is.
        training: bool = true,
        /// The source of the mask. The default is the thread's generator.
        generator: Option<Generator>,
    }
}

/// What is dropped at once.
#[derive(Clone, Copy)]
enum Unit {
    Element,
    /// A channel of this many dimensions, in a batch or alone.
    Channel(usize),
    /// All that follows the first two dimensions.
    Feature,
}

/// What a dropped value becomes.
#[derive(Clone, Copy)]
enum Dropped {
    Zero,
    /// SELU's limit at minus infinity.
    Saturated,
}

macro_rules! dropouts {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $with:ident = $unit:expr, $dropped:ident;)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, p: f64) -> Result<Tensor> {
                self.$with(p, |o| o)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with a switch or a generator.")]
            #[track_caller]
            pub fn $with(&self, p: f64, options: impl FnOnce(DropoutOptions) -> DropoutOptions) -> Result<Tensor> {
                drop_units(stringify!($name), self, p, $unit, Dropped::$dropped, options(Default::default()))
            }
        )*}
    };
}

dropouts! {
    //! # Dropout

    /// Zeroes each element with probability `p`, and divides the rest by `1 - p`, which keeps the mean.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::ones(100)?;
    /// assert!(x.dropout(0.5)?.to_vec::<f32>()?.iter().all(|&y| y == 0.0 || y == 2.0));
    /// assert!(x.dropout_with(0.5, |o| o.training(false))?.equal(&x)?);
    /// # Ok::<(), Error>(())
    /// ```
    dropout, dropout_with = Unit::Element, Zero;
    /// [`dropout`](Self::dropout) of whole channels of `[N, C, L]` or `[C, L]`.
    dropout1d, dropout1d_with = Unit::Channel(1), Zero;
    /// [`dropout`](Self::dropout) of whole channels of `[N, C, H, W]`. As in PyTorch, three dimensions are `[N, C, L]`.
    dropout2d, dropout2d_with = Unit::Feature, Zero;
    /// [`dropout`](Self::dropout) of whole channels of `[N, C, D, H, W]` or `[C, D, H, W]`.
    dropout3d, dropout3d_with = Unit::Channel(3), Zero;
    /// The dropout for [`selu`](Self::selu): it keeps a mean of 0 and a variance of 1.
    alpha_dropout, alpha_dropout_with = Unit::Element, Saturated;
    /// [`alpha_dropout`](Self::alpha_dropout) of whole channels of `[N, C, ..]`.
    feature_alpha_dropout, feature_alpha_dropout_with = Unit::Feature, Saturated;
}

in_place! {
    dropout_ = dropout(p: f64);
}

#[track_caller]
fn drop_units(
    op: &'static str,
    x: &Tensor,
    p: f64,
    unit: Unit,
    dropped: Dropped,
    options: DropoutOptions,
) -> Result<Tensor> {
    ensure!((0.0..=1.0).contains(&p), Argument, op, "p must be from 0 to 1, but is {p}");
    let shape = x.shape();
    let rank = x.dim();
    let drawn = match unit {
        Unit::Element => Some(rank),
        Unit::Channel(dims) => rank.checked_sub(dims).filter(|leading| (1..=2).contains(leading)),
        Unit::Feature => (rank >= 2).then_some(2),
    };
    ensure!(drawn.is_some(), Shape, op, "the shape {shape:?} is not one of channels, with or without a batch");
    if !options.training || p == 0.0 {
        return Ok(x.clone());
    }
    ensure!(x.dtype().is_inexact(), DType, op, "it is not defined for {}", x.dtype());
    let saturation = SELU_ALPHA * SELU_SCALE;
    let scale = match dropped {
        _ if p == 1.0 => 0.0,
        Dropped::Zero => 1.0 / (1.0 - p),
        Dropped::Saturated => ((1.0 - p) * (1.0 + p * saturation * saturation)).sqrt().recip(),
    };
    let sizes: Sizes = (0..rank).map(|dim| if Some(dim) < drawn { shape[dim] } else { 1 }).collect();
    let source = RandomOptions::default().like(x).generator(options.generator);
    let mask = source.draw(op, Distribution::Bernoulli { p: 1.0 - p, value: scale }, &sizes)?;
    match dropped {
        Dropped::Zero => x.mul(mask),
        Dropped::Saturated => mask.sub(scale * (1.0 - p))?.mul(saturation)?.addcmul(x, mask),
    }
}
