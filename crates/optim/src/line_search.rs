//! A line search for the strong Wolfe conditions: bracket a step length, then narrow the bracket by cubic fits.

use tapegrad_tensor::{Result, Tensor};

/// The sufficient-decrease constant c₁: the share of the decrease that the slope predicts which a step must achieve.
const DECREASE: f64 = 1e-4;
/// The curvature constant c₂: how much of the slope may remain at the end of a step. Both are the usual values for
/// quasi-Newton methods, which are loose so that the first trial is mostly accepted.
const CURVATURE: f64 = 0.9;
/// The search ends when the bracket moves no parameter by more than this.
const NARROWEST: f64 = 1e-9;
/// While bracketing, a trial goes beyond the last by at least this share of the last advance, so that the search moves.
const LEAST_ADVANCE: f64 = 0.01;
/// It is at most this many times as long as the last, since a cubic fit says little far from its points.
const MOST_GROWTH: f64 = 10.0;
/// A trial within this share of the bracket from one of its ends would hardly narrow it.
const MARGIN: f64 = 0.1;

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
    let lacks_decrease =
        |point: &Probe| point.loss.is_nan() || point.loss > start.loss + DECREASE * point.length * start.slope;
    let meets_curvature = |point: &Probe| point.slope.abs() <= -CURVATURE * start.slope;
    let mut previous = start.clone();
    let mut current = probe(length)?;
    let mut tries = 0;
    let (mut low, mut high) = loop {
        if tries == budget {
            break by_loss(start.clone(), current);
        }
        let rose = lacks_decrease(&current) || tries > 1 && current.loss >= previous.loss;
        if !rose && meets_curvature(&current) {
            return Ok(current);
        }
        if rose || current.slope >= 0.0 {
            break by_loss(previous, current);
        }
        let bounds =
            [current.length + LEAST_ADVANCE * (current.length - previous.length), MOST_GROWTH * current.length];
        let next = probe(cubic_minimum(&previous, &current, bounds))?;
        previous = current;
        current = next;
        tries += 1;
    };
    let mut was_near_end = false;
    for _ in tries..budget {
        let near = low.length.min(high.length);
        let far = low.length.max(high.length);
        if (far - near) * reach < NARROWEST {
            break;
        }
        // A trial may lie near an end of the bracket once. The next one is moved inward, so that the bracket shrinks.
        let mut length = cubic_minimum(&low, &high, [near, far]);
        let margin = MARGIN * (far - near);
        let is_near_end = (far - length).min(length - near) < margin;
        let moved = is_near_end && (was_near_end || length <= near || length >= far);
        if moved {
            length = if far - length < length - near { far - margin } else { near + margin };
        }
        was_near_end = is_near_end && !moved;
        let point = probe(length)?;
        if lacks_decrease(&point) || point.loss >= low.loss {
            (low, high) = by_loss(low, point);
        } else if meets_curvature(&point) {
            return Ok(point);
        } else if point.slope * (high.length - low.length) >= 0.0 {
            high = low;
            low = point;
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
