//! The op table, and tests of the tape's own behaviour.

mod autocast;
mod checks;
mod harness;
mod indexing;
mod linalg;
mod reduce;
mod table;
mod tape;
mod transforms;
