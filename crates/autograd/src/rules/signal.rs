//! The rule of the Fourier transforms. They are linear, and each one's adjoint is the transform the other way.

use tapegrad_tensor::seam::core::ops::fft::Transform;
use tapegrad_tensor::seam::{Fft, Primitive, apply};
use tapegrad_tensor::{Result, Tensor};

use crate::tape::Rule;

pub(super) fn rule(rule: Rule<'_>, Fft { transform, len, scale }: Fft) -> Rule<'_> {
    let run = move |transform, x| apply("fft", Primitive::Fft(Fft { transform, len, scale }), [x]);
    rule.input(0, [], move |g, []| match transform {
        Transform::Forward => run(Transform::Inverse, g),
        Transform::Inverse => run(Transform::Forward, g),
        Transform::RealForward => run(Transform::RealInverse, scale_mirrored(&g, len, 0.5)?),
        Transform::RealInverse => scale_mirrored(&run(Transform::RealForward, g)?, len, 2.0),
    })
}

/// Scales those frequencies of a half spectrum that also stand for their mirror images.
fn scale_mirrored(spectrum: &Tensor, len: usize, factor: f64) -> Result<Tensor> {
    let parts = spectrum.view_as_real()?;
    let frequencies = Tensor::arange_with(len / 2 + 1, |o| o.device(parts.device()))?.unsqueeze(1)?;
    let has_mirror = frequencies.gt(0)?.bitwise_and(frequencies.lt(len.div_ceil(2))?)?;
    let factors = has_mirror.where_cond(factor, parts.new_ones(())?)?;
    parts.mul(factors)?.view_as_complex()
}
