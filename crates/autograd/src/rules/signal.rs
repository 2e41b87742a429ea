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
        Transform::RealForward => run(Transform::RealInverse, g.div(multiplicities(len, &g)?)?),
        Transform::RealInverse => run(Transform::RealForward, g.clone())?.mul(multiplicities(len, &g)?),
    })
}

/// How many frequencies of the whole spectrum each of the half stands for: itself, and its mirror image if it has one.
fn multiplicities(len: usize, model: &Tensor) -> Result<Tensor> {
    let mut counts = Tensor::ones_with(len / 2 + 1, |o| o.like(model))?;
    counts.set(s![1..len.div_ceil(2)], 2)?;
    Ok(counts)
}
