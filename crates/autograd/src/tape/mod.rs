//! The tape: entries of backward closures, owned by the tensors that lead to them.
//!
//! When a primitive meets a tracked tensor, [`record`] asks its [`rule`] for the closures that give the inputs'
//! gradients, and puts them in an [`entry`] that links to the entries of those inputs. Entries are numbered as they are
//! made, so falling numbers are a topological order, and [`replay`] visits them in it. A [`gradient`] may stay sparse
//! on the way. Under activation checkpointing, a [`recipe`] takes the place of a tensor that a closure would keep.

mod entry;
mod gradient;
mod recipe;
mod record;
mod replay;
mod rule;

pub(crate) use entry::{Key, Link, next_number};
pub(crate) use gradient::{Gradient, Places};
pub(crate) use recipe::{Recipe, Saved};
pub(crate) use record::{Recorded, link_of};
pub(crate) use replay::{Replay, Targets};
pub(crate) use rule::{Kept, Rule};
