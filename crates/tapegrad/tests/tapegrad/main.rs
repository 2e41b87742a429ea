//! The library as its users see it.

mod bad_input;
mod layers;
mod manual;
mod modules;
mod threads;
