//! The fast mode: finding the worst entry of the Jacobian without computing the others.
//!
//! For random vectors `v` and `u`, the number `vᵀ J u` takes one backward pass, or two calls of the function. If the two
//! disagree, the part of `u` that disagrees most is halved until one element is left, and then the same is done for `v`.

use std::ops::Range;

use tapegrad_tensor::Result;

use super::Check;
use super::entry::{Nudge, larger_steps};
use super::evaluation::random_weights;

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The distance of two numbers, which is infinite if it is not a number.
pub(super) fn gap(a: f64, b: f64) -> f64 {
    if (a - b).is_nan() { f64::INFINITY } else { (a - b).abs() }
}

/// The one of `count` positions that is left after taking the half with the larger `gap_of`, again and again.
pub(super) fn bisect(count: usize, mut gap_of: impl FnMut(Range<usize>) -> Result<f64>) -> Result<usize> {
    let mut range = 0..count;
    while range.len() > 1 {
        let middle = range.start.midpoint(range.end);
        let first = range.start..middle;
        let second = middle..range.end;
        range = if gap_of(first.clone())? >= gap_of(second.clone())? { first } else { second };
    }
    Ok(range.start)
}

/// `values`, with zeros outside `range`.
pub(super) fn restricted(values: &[f64], range: Range<usize>) -> Vec<f64> {
    values.iter().enumerate().map(|(index, &value)| if range.contains(&index) { value } else { 0.0 }).collect()
}

impl Check<'_> {
    #[track_caller]
    pub(super) fn search_for_wrong_entry(&self) -> Result<()> {
        let weights = random_weights(self.evaluation.values.len(), 0)?;
        for (variable, gradient) in self.evaluation.weighted_rows(&weights)?.iter().enumerate() {
            let direction = random_weights(gradient.len(), 1 + variable)?;
            let projected = |elements: Range<usize>, step: f64| {
                let nudge = Nudge { variable, direction: &direction[elements.clone()], elements };
                Ok(dot(&self.differences(&nudge, step)?, &weights))
            };
            let gap_of = |elements: Range<usize>, step: f64| -> Result<f64> {
                let analytical = dot(&gradient[elements.clone()], &direction[elements.clone()]);
                Ok(gap(analytical, projected(elements, step)?))
            };

            // No weight is below a half, so an entry that is off by `atol` moves the projection by a quarter of that.
            let all = 0..gradient.len();
            if weights.is_empty()
                || all.is_empty()
                || gap_of(all.clone(), self.options.step())? < self.options.atol / 4.0
            {
                continue;
            }
            let step = self.steadiest_step(variable, |step| projected(all.clone(), step));
            let element = bisect(gradient.len(), |elements| gap_of(elements, step))?;

            let mut column = self.column(variable, element);
            let differences = column.at(step)?;
            let row = bisect(weights.len(), |rows| {
                let weights = restricted(&weights, rows.clone());
                let analytical = self.evaluation.weighted_rows(&weights)?[variable][element];
                Ok(gap(analytical, dot(&differences[rows.clone()], &weights[rows])))
            })?;
            column.judge(row, self.evaluation.row(row)?[variable][element])?;
        }
        Ok(())
    }

    /// The step whose difference is nearest to that of the next larger one. If the function computes in f32, the usual
    /// step would lead the search to the largest rounding error, and not to a wrong entry.
    fn steadiest_step(&self, variable: usize, difference: impl Fn(f64) -> Result<f64>) -> f64 {
        let usual = self.options.step();
        if self.options.eps.is_some() {
            return usual;
        }
        let size = self.subject.variables[variable].values.iter().fold(0.0, |size, x| x.abs().max(size));
        let steps = std::iter::once(usual).chain(larger_steps(usual, size));
        let found: Vec<_> = steps.map(|step| (step, difference(step).unwrap_or(f64::NAN))).collect();
        // Steps that are lost in rounding all give zero, and so agree for no reason.
        let pairs = found.windows(2).filter(|pair| pair[0].1 != 0.0 && pair[1].1.is_finite());
        let steadiest = pairs.min_by(|a, b| gap(a[0].1, a[1].1).total_cmp(&gap(b[0].1, b[1].1)));
        steadiest.map_or(usual, |pair| pair[0].0)
    }
}
