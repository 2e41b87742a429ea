//! The library as its users see it.

mod bad_input;
mod compile;
mod distributions;
mod draws;
mod gradcheck;
mod layers;
mod lost_writes;
mod manual;
mod meta;
mod modules;
mod other_libraries;
mod parametrizations;
mod projections;
mod submodules;
mod threads;
