//! The backward rules of views, conversions and joins.

pub(super) mod convert;
pub(super) mod join;
pub(super) mod view;
