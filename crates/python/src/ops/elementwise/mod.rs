//! Ops that treat each element by itself, after broadcasting.

super::families! {
    activation,
    arithmetic,
    methods,
    operators,
}
