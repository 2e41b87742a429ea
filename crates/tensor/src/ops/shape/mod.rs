//! Views, conversions, and ops that move elements without computing with them.

pub(crate) mod convert;
mod diagonal;
pub(crate) mod join;
mod pad;
mod patches;
mod rearrange;
mod replace;
mod reshape;
mod sequence;
mod split;
mod triangle;
mod unfold;
pub(crate) mod view;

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
