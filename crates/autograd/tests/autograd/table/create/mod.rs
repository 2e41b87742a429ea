//! Ops that make a tensor from sizes, ranges or grids.

mod creation;
mod grid;

families!(creation, grid);
