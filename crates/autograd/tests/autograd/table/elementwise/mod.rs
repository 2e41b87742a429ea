//! Ops that treat each element alone.

mod activation;
mod arithmetic;
mod in_place;
mod logic;
mod special;

families!(activation, arithmetic, in_place, logic, special);
