//! Views, conversions, and ops that move elements without computing with them.

super::families! {
    convert,
    inspect,
    diagonal,
    pad,
    rearrange,
    reshape,
    split,
    unfold,
    view,
}
