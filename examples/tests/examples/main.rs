//! The examples, run briefly as a user would run them.

mod classify;
mod data_files;
mod gp;
mod gpt;
mod plot;
mod runs;
