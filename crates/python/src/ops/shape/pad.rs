//! Padding.

use crate::ops::prelude::*;

choices!(PadMode { "constant" => Constant, "reflect" => Reflect, "replicate" => Replicate, "circular" => Circular });

bindings! {
    [Functional] {
        pad(input: Tensor, pad: Vec<i64>, mode: Option<PadMode>, value: Option<Scalar>) =>
            input.pad_with(pad, given!(mode, value));
    }
}
