//! The tape: entries of backward closures, owned by the tensors that lead to them.

mod entry;
mod gradient;
mod recipe;
mod record;
mod replay;
mod rule;

pub(crate) use entry::{Key, Link};
pub(crate) use gradient::{Gradient, Places};
pub(crate) use recipe::{Recipe, Saved};
pub(crate) use record::{Recorded, link_of};
pub(crate) use replay::{Replay, Targets};
pub(crate) use rule::{Kept, Rule};
