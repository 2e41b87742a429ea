//! Views, conversions, and ops that move elements without computing with them.

// These are in the order of their topics in the documentation of `Tensor`.
pub(crate) mod convert;

pub(crate) mod view;

mod reshape;

pub(crate) mod join;

mod split;

mod rearrange;

mod replace;

mod pad;

mod sequence;

mod diagonal;

mod triangle;

mod unfold;

mod patches;

pub use convert::Destination;
pub use diagonal::*;
pub use pad::*;
pub use patches::*;
pub use rearrange::*;
pub use reshape::*;
pub use sequence::*;
pub use triangle::*;
pub use unfold::*;
pub use view::SliceOptions;
