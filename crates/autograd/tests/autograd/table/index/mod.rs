//! Ops that find, read or write elements by their positions.

mod gather;
mod search;

families!(gather, search);
