//! The rule of the Fourier transforms. They are linear, and each one's adjoint is the transform the other way.

use tapegrad_tensor::seam::core::ops::fft::Transform;
use tapegrad_tensor::seam::{Fft, Primitive, apply};
use tapegrad_tensor::{Result, Tensor, s};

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
    let mut factors = Tensor::ones_with([len / 2 + 1, 1], |o| o.like(&parts))?;
    factors.set(s![1..len.div_ceil(2)], factor)?;
    parts.mul(factors)?.view_as_complex()
}
