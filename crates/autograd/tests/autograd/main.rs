//! The op table, and tests of the tape's own behaviour.

mod checks;
mod harness;
mod table;
mod tape;
