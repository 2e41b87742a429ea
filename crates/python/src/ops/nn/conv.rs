//! Convolutions.

use crate::ops::prelude::*;

/// Sizes, or the name of a way to choose them.
struct Padding;

arguments! {
    Padding => ConvPadding, "_int | Sequence[_int] | Literal[\"valid\", \"same\"]", |value| match value {
        Value::Text(name) => Some(name.as_str().into_setting()),
        _ => Some(Ints::extract(value)?.into_setting()),
    };
}

macro_rules! convolutions {
    ($($conv:ident $conv_with:ident $transposed:ident $transposed_with:ident;)*) => {
        bindings! {
            [Top, Functional] {$(
                $conv(
                    input: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Option<Ints>,
                    padding: Option<Padding>, dilation: Option<Ints>, groups: Option<i64>,
                ) => input.$conv_with(weight, given!(bias, stride, padding, dilation, groups));
                $transposed(
                    input: Tensor, weight: Tensor, bias: Option<Tensor>, stride: Option<Ints>, padding: Option<Ints>,
                    output_padding: Option<Ints>, groups: Option<i64>, dilation: Option<Ints>,
                ) => input.$transposed_with(weight, given!(bias, stride, padding, output_padding, groups, dilation));
            )*}
        }
    };
}

convolutions! {
    conv1d conv1d_with conv_transpose1d conv_transpose1d_with;
    conv2d conv2d_with conv_transpose2d conv_transpose2d_with;
    conv3d conv3d_with conv_transpose3d conv_transpose3d_with;
}
