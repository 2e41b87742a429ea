//! The op table, and tests of the tape's own behaviour.

mod autocast;
mod checkpoint;
mod checks;
mod custom;
mod edges;
mod harness;
mod indexing;
mod linalg;
mod range;
mod reduce;
mod table;
mod tape;
mod transforms;
