//! Ops that rearrange elements without computing on them.

mod diagonal;
mod pad;
mod rearrange;
mod reshape;
mod sequence;
mod split;
mod unfold;
mod view;

families!(diagonal, pad, rearrange, reshape, sequence, split, unfold, view);
