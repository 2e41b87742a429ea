//! The library as its users see it.

mod bad_input;
mod distributions;
mod draws;
mod layers;
mod lost_writes;
mod manual;
mod meta;
mod modules;
mod other_libraries;
mod threads;
