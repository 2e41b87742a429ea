//! The library as its users see it.

mod layers;
mod modules;
