//! Reordering and repeating.

use crate::ops::prelude::*;

bindings! {
    [Top, Method] {
        flip(input: Tensor, dims: Rest<i64>) => input.flip(dims);
        fliplr(input: Tensor) => input.fliplr();
        flipud(input: Tensor) => input.flipud();
        roll(input: Tensor, shifts: Ints, dims: Ints = Vec::new()) => input.roll(shifts, dims);
        rot90(input: Tensor, k: Option<i64>, dims: Option<Vec<i64>>) => input.rot90_with(given!(k, dims));
        tile(input: Tensor, dims: Rest<i64>) => input.tile(dims);
    }
    [Method] {
        repeat(input: Tensor, repeats: Rest<i64>) => input.repeat(repeats);
    }
    [Top, Functional] {
        pixel_shuffle(input: Tensor, upscale_factor: i64) => input.pixel_shuffle(upscale_factor);
        pixel_unshuffle(input: Tensor, downscale_factor: i64) => input.pixel_unshuffle(downscale_factor);
        channel_shuffle(input: Tensor, groups: i64) => input.channel_shuffle(groups);
    }
}
