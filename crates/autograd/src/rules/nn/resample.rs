//! The rule of the resampler, which is linear: its gradient is the same map, transposed.

use tapegrad_tensor::seam::core::ops::resample::Axis;
use tapegrad_tensor::seam::{Primitive, Resample, apply};

use crate::tape::Rule;

pub(crate) fn rule<'a>(rule: Rule<'a>, axes: &[Axis]) -> Rule<'a> {
    let transposed = Primitive::Resample(Resample(axes.iter().map(|axis| axis.transpose()).collect()));
    rule.input(0, [], move |g, []| apply("resample_backward", transposed.clone(), [g]))
}
