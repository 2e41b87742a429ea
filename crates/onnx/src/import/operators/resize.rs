//! Resizing and sampling.
//!
//! `Resize` has many more ways to place its samples than `interpolate` has. So it goes one dimension at a time, with a
//! table of the inputs and the weights of each output.

use tapegrad_tensor::ops::{SampleMode, SamplePadding};
use tapegrad_tensor::{DType, Result, Tensor};

use super::{along, operators, widened};
use crate::format::{refuse, require};
use crate::import::call::{Call, axis, checked};

operators! {
    "Resize" (
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
         keep_aspect_ratio_policy mode nearest_mode"
    ) fixed [1, 2] => |call| resize(call);
    "Upsample" ("mode scales") fixed [1] => |call| resize(call);
    "GridSample" ("align_corners mode padding_mode") => |call| grid_sample(call);
    "AffineGrid" ("align_corners") => |call| {
        let align_corners = call.flag("align_corners", false)?;
        call.input(0)?.affine_grid_with(call.list(1)?, |o| o.align_corners(align_corners))
    };
}

/// From a position and the scale of its dimension to an input.
type Rounding = fn(f64, f64) -> f64;

#[derive(Clone, Copy, PartialEq)]
enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixel,
    Crop,
}

#[derive(Clone, Copy)]
enum Filter {
    /// It rounds a position to an input.
    Nearest(Rounding),
    Linear,
    /// Keys' cubic with this `a`.
    Cubic(f64),
}

/// How one dimension changes.
struct Axis {
    dim: usize,
    inputs: usize,
    outputs: usize,
    scale: f64,
    /// The part of the input that is cropped, as fractions.
    region: [f64; 2],
}

struct Method {
    coordinates: Coordinates,
    filter: Filter,
    antialias: bool,
    exclude_outside: bool,
    extrapolation: f64,
}

fn resize(call: &Call<'_>) -> Result<Tensor> {
    let input = call.input(0)?;
    let method = Method::of(call)?;
    let mut x = match method.filter {
        Filter::Nearest(_) => input.clone(),
        _ if input.is_floating_point() => widened(&input)?,
        _ => input.to(DType::F64)?,
    };
    for axis in axes(call, &input)? {
        if axis.outputs != axis.inputs || axis.scale != 1.0 || axis.region != [0.0, 1.0] {
            x = method.apply(&x, &axis)?;
        }
    }
    if x.is_floating_point() && !input.is_floating_point() { x.round()? } else { x }.to(input.dtype())
}

/// Before operator set 11 there were only scales, and one way to place samples.
fn is_old(call: &Call<'_>) -> bool {
    call.version() < 11
}

fn axes(call: &Call<'_>, x: &Tensor) -> Result<Vec<Axis>> {
    let dims = call.ints("axes")?.map_or_else(|| (0..x.dim() as i64).collect(), <[i64]>::to_vec);
    let dims = dims.iter().map(|&dim| axis(dim, x.dim())).collect::<Result<Vec<_>>>()?;
    let given = |index| call.values::<f64>(index).map(|values| values.filter(|values| !values.is_empty()));
    let scales = call.floats("scales")?.map(<[f64]>::to_vec).or(given(if is_old(call) { 1 } else { 2 })?);
    let is_cropped = call.text("coordinate_transformation_mode")? == Some("tf_crop_and_resize");
    let region = given(1)?.filter(|_| is_cropped).unwrap_or([vec![0.0; dims.len()], vec![1.0; dims.len()]].concat());
    let inputs: Vec<f64> = dims.iter().map(|&dim| x.shape()[dim] as f64).collect();

    let (scales, outputs): (Vec<f64>, Vec<f64>) = match (given(3)?, scales) {
        (Some(sizes), _) => {
            let scales = sizes.iter().zip(&inputs).map(|(size, input)| size / input);
            let policies =
                [("stretch", None), ("not_larger", Some(f64::min as fn(_, _) -> _)), ("not_smaller", Some(f64::max))];
            match call.choice("keep_aspect_ratio_policy", &policies)?.and_then(|pick| scales.clone().reduce(pick)) {
                Some(scale) => inputs.iter().map(|input| (scale, (scale * input).round())).unzip(),
                None => (scales.collect(), sizes),
            }
        }
        // The product is in f32, so that a scale which was rounded to that still gives the size that was meant.
        (None, Some(scales)) => scales
            .iter()
            .zip(&inputs)
            .map(|(&scale, &input)| (scale, f64::from((scale * input) as f32).floor()))
            .unzip(),
        (None, None) => refuse!("it has neither scales nor sizes"),
    };
    require!(
        outputs.len() == dims.len() && region.len() == 2 * dims.len(),
        "its scales, sizes or roi do not fit {} axes",
        dims.len()
    );
    let axis = |(index, &dim): (usize, &usize)| {
        let outputs = checked("size", outputs[index] as i64, 0)? as usize;
        require!(outputs == 0 || x.shape()[dim] > 0, "an empty dimension cannot be enlarged");
        Ok(Axis {
            dim,
            inputs: x.shape()[dim],
            outputs,
            scale: scales[index],
            region: [region[index], region[dims.len() + index]],
        })
    };
    dims.iter().enumerate().map(axis).collect()
}

impl Method {
    fn of(call: &Call<'_>) -> Result<Self> {
        use Coordinates::*;
        let coordinates = [
            ("half_pixel", HalfPixel),
            ("half_pixel_symmetric", HalfPixelSymmetric),
            ("pytorch_half_pixel", PytorchHalfPixel),
            ("align_corners", AlignCorners),
            ("asymmetric", Asymmetric),
            ("tf_half_pixel_for_nn", TfHalfPixel),
            ("tf_crop_and_resize", Crop),
        ];
        let roundings: [(_, Rounding); 4] = [
            ("round_prefer_floor", |position, _| (position - 0.5).ceil()),
            ("round_prefer_ceil", |position, _| (position + 0.5).floor()),
            ("floor", |position, _| position.floor()),
            ("ceil", |position, _| position.ceil()),
        ];
        let old_rounding: Rounding = |position, scale| if scale < 1.0 { position.ceil() } else { position.floor() };
        let rounding = if is_old(call) { old_rounding } else { call.choice("nearest_mode", &roundings)? };
        let cubic = Filter::Cubic(call.float("cubic_coeff_a", -0.75)?);
        Ok(Self {
            coordinates: if is_old(call) {
                Asymmetric
            } else {
                call.choice("coordinate_transformation_mode", &coordinates)?
            },
            filter: call.choice(
                "mode",
                &[("nearest", Filter::Nearest(rounding)), ("linear", Filter::Linear), ("cubic", cubic)],
            )?,
            antialias: call.flag("antialias", false)?,
            exclude_outside: call.flag("exclude_outside", false)?,
            extrapolation: call.float("extrapolation_value", 0.0)?,
        })
    }

    /// Where an output lies, measured in inputs.
    fn position(&self, axis: &Axis, output: usize) -> f64 {
        let at = output as f64;
        let last = axis.inputs as f64 - 1.0;
        // The length that the scale gives, before it is rounded down.
        let length = axis.scale * axis.inputs as f64;
        let [start, end] = axis.region;
        // A scale such as 1/3 is stored in f32. Only a quotient in f32 is whole again where the nearest pixel changes.
        let is_nearest = matches!(self.filter, Filter::Nearest(_));
        let unscaled = |at: f64| if is_nearest { f64::from((at / axis.scale) as f32) } else { at / axis.scale };
        let half_pixel = unscaled(at + 0.5) - 0.5;
        match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if axis.outputs == 1 => 0.0,
            Coordinates::Crop if axis.outputs == 1 => start.midpoint(end) * last,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => half_pixel,
            Coordinates::HalfPixelSymmetric => half_pixel + (last + 1.0) / 2.0 * (1.0 - axis.outputs as f64 / length),
            Coordinates::AlignCorners => at * last / (axis.outputs as f64 - 1.0),
            Coordinates::Asymmetric => unscaled(at),
            Coordinates::TfHalfPixel => half_pixel + 0.5,
            Coordinates::Crop => start * last + at * (end - start) * last / (length - 1.0),
        }
    }

    fn apply(&self, x: &Tensor, axis: &Axis) -> Result<Tensor> {
        let places: Vec<f64> = (0..axis.outputs).map(|output| self.position(axis, output)).collect();
        let last = axis.inputs as f64 - 1.0;
        let take = |sources: Vec<f64>| {
            let sources: Vec<i64> = sources.iter().map(|source| source.min(last).max(0.0) as i64).collect();
            x.index_select(axis.dim, Tensor::new(sources)?.to(x.device())?)
        };
        let result = match self.filter {
            Filter::Nearest(round) => take(places.iter().map(|&place| round(place, axis.scale)).collect())?,
            Filter::Linear | Filter::Cubic(_) => {
                let stretch = if self.antialias { axis.scale.min(1.0) } else { 1.0 };
                let radius = (if matches!(self.filter, Filter::Linear) { 1.0 } else { 2.0 } / stretch)
                    .ceil()
                    .min(2.0 * last + 4.0) as i64;
                let sources = |tap: i64| places.iter().map(move |place| place.floor() + tap as f64);
                let weights = |tap| {
                    let weight =
                        |(source, place): (f64, &f64)| match self.exclude_outside && !(0.0..=last).contains(&source) {
                            true => 0.0,
                            false => self.filter.weight((source - place).abs() * stretch),
                        };
                    Tensor::new(sources(tap).zip(&places).map(weight).collect::<Vec<_>>())
                };
                let weights = (1 - radius..=radius).map(weights).collect::<Result<Vec<_>>>()?;
                let total = Tensor::add_n(&weights)?;
                let term = |(tap, weights): (i64, &Tensor)| {
                    take(sources(tap).collect())?.mul(along(&weights.div(&total)?.to(x)?, axis.dim, x.dim())?)
                };
                Tensor::add_n((1 - radius..).zip(&weights).map(term).collect::<Result<Vec<_>>>()?)?
            }
        };
        if self.coordinates != Coordinates::Crop {
            return Ok(result);
        }
        let is_outside = Tensor::new(places.iter().map(|place| !(0.0..=last).contains(place)).collect::<Vec<_>>())?;
        result.masked_fill(along(&is_outside.to(x.device())?, axis.dim, x.dim())?, self.extrapolation)
    }
}

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        match self {
            Self::Cubic(a) if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            Self::Cubic(a) if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
            Self::Cubic(_) => 0.0,
            _ => (1.0 - distance).max(0.0),
        }
    }
}

fn grid_sample(call: &Call<'_>) -> Result<Tensor> {
    use SampleMode::*;
    let mode = call.choice(
        "mode",
        &[("linear", Bilinear), ("bilinear", Bilinear), ("nearest", Nearest), ("cubic", Bicubic), ("bicubic", Bicubic)],
    )?;
    let paddings =
        [("zeros", SamplePadding::Zeros), ("border", SamplePadding::Border), ("reflection", SamplePadding::Reflection)];
    let padding = call.choice("padding_mode", &paddings)?;
    let align_corners = call.flag("align_corners", false)?;
    call.input(0)?.grid_sample_with(call.input(1)?, |o| o.mode(mode).padding_mode(padding).align_corners(align_corners))
}
