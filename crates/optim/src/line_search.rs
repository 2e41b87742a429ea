//! A line search for the strong Wolfe conditions: bracket a step length, then narrow the bracket by cubic fits.

use tapegrad_tensor::{Result, Tensor};

/// The share of the slope's promise that a step must keep.
const DECREASE: f64 = 1e-4;
/// How much of the slope may remain at the end of a step.
const CURVATURE: f64 = 0.9;
/// The search ends when the bracket moves no parameter by more than this.
const NARROWEST: f64 = 1e-9;

/// The objective at one length along the direction.
#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) length: f64,
    pub(crate) loss: f64,
    pub(crate) slope: f64,
    pub(crate) grad: Tensor,
}

/// The best point found from `start`, trying `length` first and then at most `budget` others. `reach` is the
/// direction's largest element.
pub(crate) fn strong_wolfe(
    probe: &mut dyn FnMut(f64) -> Result<Probe>,
    start: &Probe,
    length: f64,
    reach: f64,
    budget: usize,
) -> Result<Probe> {
    let too_high =
        |point: &Probe| point.loss.is_nan() || point.loss > start.loss + DECREASE * point.length * start.slope;
    let flat = |point: &Probe| point.slope.abs() <= -CURVATURE * start.slope;
    let (mut previous, mut current, mut tries) = (start.clone(), probe(length)?, 0);
    let (mut low, mut high) = loop {
        if tries == budget {
            break by_loss(start.clone(), current);
        }
        let rose = too_high(&current) || tries > 1 && current.loss >= previous.loss;
        if !rose && flat(&current) {
            return Ok(current);
        }
        if rose || current.slope >= 0.0 {
            break by_loss(previous, current);
        }
        let bounds = [current.length + 0.01 * (current.length - previous.length), 10.0 * current.length];
        let next = probe(cubic_minimum(&previous, &current, bounds))?;
        (previous, current, tries) = (current, next, tries + 1);
    };
    let mut hugged = false;
    for _ in tries..budget {
        let (near, far) = (low.length.min(high.length), low.length.max(high.length));
        if (far - near) * reach < NARROWEST {
            break;
        }
        // A trial may hug an end of the bracket once. The next one is moved inward, so that the bracket shrinks.
        let (mut length, margin) = (cubic_minimum(&low, &high, [near, far]), 0.1 * (far - near));
        let hugs = (far - length).min(length - near) < margin;
        let moved = hugs && (hugged || length <= near || length >= far);
        if moved {
            length = if far - length < length - near { far - margin } else { near + margin };
        }
        hugged = hugs && !moved;
        let point = probe(length)?;
        if too_high(&point) || point.loss >= low.loss {
            (low, high) = by_loss(low, point);
        } else if flat(&point) {
            return Ok(point);
        } else if point.slope * (high.length - low.length) >= 0.0 {
            (low, high) = (point, low);
        } else {
            low = point;
        }
    }
    Ok(low)
}

/// The lower point first.
fn by_loss(first: Probe, second: Probe) -> (Probe, Probe) {
    if second.loss < first.loss { (second, first) } else { (first, second) }
}

/// Where the cubic through two points and their slopes is least, within the bounds; their middle if it has no minimum.
fn cubic_minimum(a: &Probe, b: &Probe, [least, most]: [f64; 2]) -> f64 {
    let (a, b) = if a.length <= b.length { (a, b) } else { (b, a) };
    let d1 = a.slope + b.slope - 3.0 * (a.loss - b.loss) / (a.length - b.length);
    let d2 = (d1 * d1 - a.slope * b.slope).sqrt();
    let minimum = b.length - (b.length - a.length) * ((b.slope + d2 - d1) / (b.slope - a.slope + 2.0 * d2));
    if minimum.is_nan() { least.midpoint(most) } else { minimum.max(least).min(most) }
}
