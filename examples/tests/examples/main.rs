//! The examples, run briefly as a user would run them.

mod classify;
mod gp;
mod gpt;
mod plot;
