//! Convolution and transposed convolution over one, two or three dimensions.

use std::sync::Arc;

use tapegrad_core::Sizes;
use tapegrad_core::ops::conv::Geometry;

use crate::args::{IntList, OptionalTensor};
use crate::autocast::{Policy, Scope};
use crate::call::apply;
use crate::ops::linalg::matmul::check_dtypes;
use crate::primitive::{Conv, ConvPart, Inputs};
use crate::{AsTensor, DType, Ints, Result, Setting, Tensor, bail, ensure, options};

/// The largest stride, padding or dilation. It keeps offsets far from overflowing.
const LARGEST_OPTION: usize = i32::MAX as usize;

/// What the `padding` of a convolution becomes: any [`Ints`], `"valid"` or `"same"`.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub enum ConvPadding {
    Sizes(IntList),
    Named(String),
}

impl<T: Ints> Setting<ConvPadding> for T {
    fn into_setting(self) -> ConvPadding {
        ConvPadding::Sizes(self.to_list())
    }
}

impl Setting<ConvPadding> for &str {
    fn into_setting(self) -> ConvPadding {
        ConvPadding::Named(self.into())
    }
}

options! {
    /// The options of [`Tensor::conv2d_with`] and its siblings. One value stands for all dimensions.
    ConvOptions {
        /// What is added to each output channel.
        bias: OptionalTensor,
        /// The distance between windows.
        stride: IntList = 1,
        /// The zeros on each side of the input. `"valid"` is none, and `"same"` keeps the input's size at stride 1,
        /// with any odd zero at the end.
        padding: ConvPadding = 0,
        /// The distance between a window's taps.
        dilation: IntList = 1,
        /// Into how many independent convolutions the channels are split.
        groups: i64 = 1,
    }

    /// The options of [`Tensor::conv_transpose2d_with`] and its siblings. One value stands for all dimensions.
    ConvTransposeOptions {
        /// What is added to each output channel.
        bias: OptionalTensor,
        /// The distance in the output between neighbouring inputs.
        stride: IntList = 1,
        /// How much is cut from each side of the output.
        padding: IntList = 0,
        /// How much the output is lengthened at its end. It must be below the stride or the dilation.
        output_padding: IntList = 0,
        /// Into how many independent convolutions the channels are split.
        groups: i64 = 1,
        /// The distance between a window's taps.
        dilation: IntList = 1,
    }
}

macro_rules! methods {
    (
        #![$heading:meta]
        $($(#[$doc:meta])* $name:ident, $with:ident($options:ty) = $body:ident($dims:literal);)*
    ) => {
        #[$heading]
        impl Tensor {$(
            $(#[$doc])*
            #[track_caller]
            pub fn $name(&self, weight: impl AsTensor) -> Result<Tensor> {
                self.$with(weight, |o| o)
            }

            #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with options.")]
            #[track_caller]
            pub fn $with(&self, weight: impl AsTensor, options: impl FnOnce($options) -> $options) -> Result<Tensor> {
                $body(stringify!($name), $dims, self, &weight.to_tensor()?, options(Default::default()))
            }
        )*}
    };
}

methods! {
    //! # Convolution

    /// [`conv2d`](Self::conv2d) along one dimension: `[batch, in, length]` with a weight `[out, in / groups, taps]`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let signal = Tensor::new([[[1.0f32, 2.0, 4.0, 8.0]]])?;
    /// assert_eq!(signal.conv1d(Tensor::new([[[-1.0f32, 1.0]]])?)?.to_vec::<f32>()?, [1.0, 2.0, 4.0]);
    /// # Ok::<(), Error>(())
    /// ```
    conv1d, conv1d_with(ConvOptions) = forward(1);
    /// Cross-correlates `[batch, in, height, width]` with a weight `[out, in / groups, rows, columns]`. The batch
    /// dimension may be left out.
    ///
    /// On the CPU the result is channels-last in memory, which is also the quickest input. Large 3 by 3 convolutions
    /// in f32 use Winograd's method, whose error is up to about 1e-5 of the largest result.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let x = Tensor::ones([8, 3, 32, 32])?;
    /// let weight = Tensor::ones([16, 3, 3, 3])?;
    /// assert_eq!(x.conv2d(&weight)?.shape(), [8, 16, 30, 30]);
    /// assert_eq!(x.conv2d_with(&weight, |o| o.padding("same"))?.shape(), [8, 16, 32, 32]);
    /// assert_eq!(x.conv2d_with(&weight, |o| o.padding(1).stride([2, 4]))?.shape(), [8, 16, 16, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    conv2d, conv2d_with(ConvOptions) = forward(2);
    /// [`conv2d`](Self::conv2d) along three dimensions: `[batch, in, depth, height, width]`.
    conv3d, conv3d_with(ConvOptions) = forward(3);
    /// [`conv_transpose2d`](Self::conv_transpose2d) along one dimension.
    conv_transpose1d, conv_transpose1d_with(ConvTransposeOptions) = transposed(1);
    /// The adjoint of [`conv2d`](Self::conv2d), with a weight `[in, out / groups, rows, columns]`. Each size becomes
    /// `(size - 1) * stride - 2 * padding + dilation * (taps - 1) + output_padding + 1`.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let y = Tensor::new([[[[1.0f32, 2.0]]]])?.conv_transpose2d_with(Tensor::ones([1, 1, 2, 2])?, |o| o.stride(2))?;
    /// assert_eq!(y.to_vec::<f32>()?, [1.0, 1.0, 2.0, 2.0, 1.0, 1.0, 2.0, 2.0]);
    /// # Ok::<(), Error>(())
    /// ```
    conv_transpose2d, conv_transpose2d_with(ConvTransposeOptions) = transposed(2);
    /// [`conv_transpose2d`](Self::conv_transpose2d) along three dimensions.
    conv_transpose3d, conv_transpose3d_with(ConvTransposeOptions) = transposed(3);
}

#[track_caller]
fn forward(op: &'static str, dims: usize, x: &Tensor, weight: &Tensor, options: ConvOptions) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(Policy::LOWER, [x]) {
        let bias = scope.cast_option(options.bias.get()?)?;
        return forward(op, dims, &scope.cast(x)?, &scope.cast(weight)?, options.bias(bias));
    }
    let operands = Operands::new(op, dims, x, weight, options.bias.get()?, options.groups, ConvPart::Output)?;
    let stride = per_dim(op, "stride", &options.stride, dims, 1)?;
    let dilation = per_dim(op, "dilation", &options.dilation, dims, 1)?;
    let span = |dim: usize| dilation[dim].saturating_mul(weight.shape()[2 + dim] - 1);
    let added: Sizes = match &options.padding {
        ConvPadding::Sizes(list) => per_dim(op, "padding", list, dims, 0)?.iter().map(|side| 2 * side).collect(),
        ConvPadding::Named(name) if name == "valid" => Sizes::from_elem(0, dims),
        ConvPadding::Named(name) if name == "same" => {
            ensure!(
                stride.iter().all(|&step| step == 1),
                Argument,
                op,
                "\"same\" needs stride 1, but it is {stride:?}"
            );
            (0..dims).map(|dim| span(dim).min(2 * LARGEST_OPTION)).collect()
        }
        ConvPadding::Named(name) => bail!(Argument, op, "the padding {name:?} is neither \"valid\" nor \"same\""),
    };
    let padded: Sizes = operands.sizes().iter().zip(&added).map(|(size, added)| size + added).collect();
    if (0..dims).any(|dim| padded[dim] <= span(dim)) {
        let window: Sizes = (0..dims).map(|dim| span(dim).saturating_add(1)).collect();
        bail!(Shape, op, "the window, {window:?}, is larger than the padded input, {padded:?}");
    }
    let sizes = (0..dims).map(|dim| (padded[dim] - span(dim) - 1) / stride[dim] + 1).collect();
    operands.convolve(sizes, stride, added.iter().map(|added| added / 2).collect(), dilation)
}

#[track_caller]
fn transposed(
    op: &'static str,
    dims: usize,
    x: &Tensor,
    weight: &Tensor,
    options: ConvTransposeOptions,
) -> Result<Tensor> {
    if let Some(scope) = Scope::enter(Policy::LOWER, [x]) {
        let bias = scope.cast_option(options.bias.get()?)?;
        return transposed(op, dims, &scope.cast(x)?, &scope.cast(weight)?, options.bias(bias));
    }
    let operands = Operands::new(op, dims, x, weight, options.bias.get()?, options.groups, ConvPart::Input)?;
    let stride = per_dim(op, "stride", &options.stride, dims, 1)?;
    let dilation = per_dim(op, "dilation", &options.dilation, dims, 1)?;
    let padding = per_dim(op, "padding", &options.padding, dims, 0)?;
    let extra = per_dim(op, "output_padding", &options.output_padding, dims, 0)?;
    if (0..dims).any(|dim| extra[dim] >= stride[dim].max(dilation[dim])) {
        bail!(
            Argument,
            op,
            "output_padding {extra:?} is below neither the stride {stride:?} nor the dilation {dilation:?}"
        );
    }
    let size = |dim: usize| {
        let count = operands.sizes()[dim] as i128;
        let taps = weight.shape()[2 + dim] as i128;
        let [stride, dilation, padding, extra] = [&stride, &dilation, &padding, &extra].map(|list| list[dim] as i128);
        (count - 1) * stride - 2 * padding + dilation * (taps - 1) + extra + 1
    };
    let sizes: Vec<i128> = (0..dims).map(size).collect();
    let possible = sizes.iter().all(|size| (1..isize::MAX as i128 / 2).contains(size));
    ensure!(possible, Shape, op, "the input {:?} would give an output of size {sizes:?}", x.shape());
    operands.convolve(sizes.iter().map(|&size| size as usize).collect(), stride, padding, dilation)
}

#[track_caller]
fn per_dim(op: &'static str, what: &str, list: &IntList, dims: usize, least: usize) -> Result<Sizes> {
    let values = list.per_dim(op, what, dims, least)?;
    ensure!(values.iter().all(|&value| value <= LARGEST_OPTION), Argument, op, "the {what} {list:?} is too large");
    Ok(values)
}

/// The tensors of a convolution, whose ranks, channels and dtypes agree.
struct Operands<'a> {
    op: &'static str,
    x: &'a Tensor,
    weight: &'a Tensor,
    bias: Option<Tensor>,
    groups: usize,
    channels: usize,
    result: ConvPart,
}

impl<'a> Operands<'a> {
    #[track_caller]
    fn new(
        op: &'static str,
        dims: usize,
        x: &'a Tensor,
        weight: &'a Tensor,
        bias: Option<Tensor>,
        groups: i64,
        result: ConvPart,
    ) -> Result<Self> {
        let input = x.shape();
        let shape = weight.shape();
        let rank = dims + 2;
        let problem = format_args!("cannot apply the weight {shape:?} to {input:?}");
        ensure!(groups > 0, Argument, op, "groups must be positive, but is {groups}");
        ensure!(shape.len() == rank, Shape, op, "{problem}: the weight needs {rank} dimensions");
        let ranked = input.len() == rank || input.len() == rank - 1;
        ensure!(ranked, Shape, op, "{problem}: the input needs {rank} dimensions, or {} without a batch", rank - 1);
        ensure!(shape[0] > 0 && !shape[2..].contains(&0), Shape, op, "{problem}: the weight is empty");
        let groups = groups as usize;
        let (outer, sizes) = input.split_at(input.len() - dims);
        ensure!(outer.contains(&0) || !sizes.contains(&0), Shape, op, "{problem}: the input has no pixels");
        ensure!(
            shape[0].is_multiple_of(groups),
            Shape,
            op,
            "{problem}: {} channels do not form {groups} groups",
            shape[0]
        );
        let first = shape[0];
        let second = shape[1] * groups;
        let found = outer[outer.len() - 1];
        let (expected, channels) = if result == ConvPart::Output { (second, first) } else { (first, second) };
        ensure!(found == expected, Shape, op, "{problem}: it takes {expected} channels, not {found}");
        if let Some(bias) = bias.as_ref().filter(|bias| bias.shape() != [channels]) {
            bail!(Shape, op, "the bias must have the shape [{channels}], but has {:?}", bias.shape());
        }
        check_dtypes(op, x, [weight].into_iter().chain(&bias))?;
        Ok(Self { op, x, weight, bias, groups, channels, result })
    }

    /// The input's spatial sizes.
    fn sizes(&self) -> &[usize] {
        &self.x.shape()[self.x.dim() + 2 - self.weight.dim()..]
    }

    #[track_caller]
    fn convolve(&self, sizes: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes) -> Result<Tensor> {
        let Self { op, weight, groups, result, .. } = *self;
        let batched = self.x.dim() == weight.dim();
        let x = if batched { self.x.clone() } else { self.x.unsqueeze(0)? };
        let shape = [x.shape()[0], self.channels].into_iter().chain(sizes).collect();
        let geometry = Geometry { stride, padding, dilation, groups };
        let conv = Arc::new(Conv { result, shape, order: Sizes::new(), geometry });
        let y = if x.is_floating_point() {
            apply(op, conv, [x, weight.clone()].into_iter().chain(self.bias.clone()).collect::<Inputs>())?
        } else {
            let y = if x.is_complex() { complex(op, &conv, &x, weight)? } else { integer(op, &conv, &x, weight)? };
            match &self.bias {
                Some(bias) => y.transpose(1, -1)?.add(bias)?.transpose(1, -1)?,
                None => y,
            }
        };
        if batched { Ok(y) } else { y.squeeze(0) }
    }
}

#[track_caller]
fn complex(op: &'static str, conv: &Arc<Conv>, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let [a, b] = x.view_as_real()?.unbind_array(-1)?;
    let [c, d] = weight.view_as_real()?.unbind_array(-1)?;
    let real =
        apply(op, conv.clone(), [a.clone(), c.clone()])?.sub(apply(op, conv.clone(), [b.clone(), d.clone()])?)?;
    let imaginary = apply(op, conv.clone(), [a, d])?.add(apply(op, conv.clone(), [b, c])?)?;
    Tensor::stack([real, imaginary], -1)?.view_as_complex()
}

/// Long multiplication in digits of 16 bits, whose sums of products are exact in f64. It wraps as the dtype does.
#[track_caller]
fn integer(op: &'static str, conv: &Arc<Conv>, x: &Tensor, weight: &Tensor) -> Result<Tensor> {
    let left = x.to(DType::I64)?.unsqueeze(-1)?.view_dtype(DType::U16)?.to(DType::F64)?;
    let right = weight.to(DType::I64)?.unsqueeze(-1)?.view_dtype(DType::U16)?.to(DType::F64)?;
    let mut total = 0.to_tensor()?;
    for place in 0..x.element_size().div_ceil(2) {
        for digit in 0..=place {
            let term = apply(op, conv.clone(), [left.select(-1, digit)?, right.select(-1, place - digit)?])?;
            total = term.to(DType::I64)?.mul(1i64 << (16 * place))?.add(total)?;
        }
    }
    total.to(x.dtype())
}
