//! Judging one entry of the Jacobian, and saying why it may have failed.

use std::ops::Range;

use tapegrad_tensor::{Result, bail, ensure};

use super::Check;
use super::evaluation::{Evaluation, assemble, coordinates};

/// How many roundings of f32 a function's result may be off by and still count as computed in f32.
const ROUNDINGS: f64 = 8.0;
/// The largest step, relative to an input of size 1 or more. For f32 the best step is near the cube root of its
/// precision, which is 0.005.
const LARGEST_STEP: f64 = 0.01;

/// The derivative of one real element of the outputs with respect to one of a variable.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) row: usize,
    pub(super) variable: usize,
    pub(super) element: usize,
}

/// Some consecutive elements of one variable, and the direction in which they move.
pub(super) struct Nudge<'a> {
    pub(super) variable: usize,
    pub(super) elements: Range<usize>,
    /// A number for each of those elements.
    pub(super) direction: &'a [f64],
}

impl Nudge<'static> {
    pub(super) fn of_one(variable: usize, element: usize) -> Self {
        Self { variable, elements: element..element + 1, direction: &[1.0] }
    }
}

/// Steps that grow tenfold from `step`, for inputs up to `size`.
pub(super) fn larger_steps(step: f64, size: f64) -> impl Iterator<Item = f64> {
    // The margin keeps the last step although products of 10 are rounded.
    let largest = 2.0 * LARGEST_STEP * if size.is_finite() { size.max(1.0) } else { 1.0 };
    std::iter::successors(Some(10.0 * step), |step| Some(10.0 * step)).take_while(move |&step| step < largest)
}

impl Check<'_> {
    /// The outputs' values after a `nudge` of size `step`.
    #[track_caller]
    fn nudged(&self, nudge: &Nudge<'_>, step: f64) -> Result<Vec<f64>> {
        let variable = &self.subject.variables[nudge.variable];
        let mut values = variable.values.clone();
        values[nudge.elements.clone()].iter_mut().zip(nudge.direction).for_each(|(x, along)| *x += step * along);
        let mut point = self.subject.point();
        point[nudge.variable] = assemble(&values, &variable.tensor)?;
        let outputs = Evaluation::new(self.subject, &point)?.values;
        let is_steady = outputs.len() == self.evaluation.values.len();
        ensure!(is_steady, Autograd, self.subject.op, "the outputs change shape when {} is nudged", variable.name);
        Ok(outputs)
    }

    /// The central difference of each row.
    #[track_caller]
    pub(super) fn differences(&self, nudge: &Nudge<'_>, step: f64) -> Result<Vec<f64>> {
        let above = self.nudged(nudge, step)?;
        let below = self.nudged(nudge, -step)?;
        Ok(above.iter().zip(below).map(|(above, below)| (above - below) / (2.0 * step)).collect())
    }

    /// The finite differences for one element of a variable. Each step's are computed when they are first needed.
    pub(super) fn column(&self, variable: usize, element: usize) -> Column<'_> {
        Column { check: self, variable, element, by_step: Vec::new() }
    }

    /// The words for an entry, as in `the derivative of output 0 at [1] with respect to input 0 at [1]`.
    pub(super) fn describe(&self, entry: Entry) -> String {
        let (output, place) = self.evaluation.locate(entry.row);
        let variable = &self.subject.variables[entry.variable];
        let element = coordinates(entry.element, &variable.tensor);
        let output = self.subject.output_name(output);
        format!("the derivative of {output} at {place:?} with respect to {} at {element:?}", variable.name)
    }
}

pub(super) struct Column<'a> {
    check: &'a Check<'a>,
    variable: usize,
    element: usize,
    by_step: Vec<(f64, Vec<f64>)>,
}

impl Column<'_> {
    #[track_caller]
    pub(super) fn at(&mut self, step: f64) -> Result<&[f64]> {
        let known = self.by_step.iter().position(|(own, _)| *own == step);
        if known.is_none() {
            self.by_step.push((step, self.check.differences(&Nudge::of_one(self.variable, self.element), step)?));
        }
        Ok(&self.by_step[known.unwrap_or(self.by_step.len() - 1)].1)
    }

    /// A difference with a step that the user did not ask for. It is NaN if that step leaves the function's domain.
    fn try_at(&mut self, step: f64, row: usize) -> f64 {
        self.at(step).map_or(f64::NAN, |differences| differences[row])
    }

    /// Fails unless the `analytical` derivative of `row` agrees with finite differences.
    #[track_caller]
    pub(super) fn judge(&mut self, row: usize, analytical: f64) -> Result<()> {
        let check = self.check;
        let options = check.options;
        let mut numerical = self.at(options.step())?[row];
        if options.agree(analytical, numerical) {
            return Ok(());
        }
        let may_change_step = options.eps.is_none();
        let mut hint = String::new();
        if let Some(step) =
            self.step_before_kink(row, analytical).or_else(|| self.step_beyond_rounding(row, analytical))
        {
            if may_change_step {
                return Ok(());
            }
            hint = format!("; they agree with a step of {step:e}, so rounding or a kink nearby spoils this `eps`");
        } else if let Some(steadier) = self.steadier_than_first(row).filter(|_| may_change_step) {
            numerical = steadier;
        }
        let entry = Entry { row, variable: self.variable, element: self.element };
        if hint.is_empty() {
            hint = self.hint(entry, analytical, numerical)?;
        }
        let entry = check.describe(entry);
        bail!(
            Autograd,
            check.subject.op,
            "{entry} is {analytical} by the backward pass, but {numerical} by finite differences{hint}"
        )
    }

    /// A smaller step with which the derivative is right, as it is if the usual step crosses a kink.
    fn step_before_kink(&mut self, row: usize, analytical: f64) -> Option<f64> {
        let options = self.check.options;
        let smaller = [options.step() / 10.0, options.step() / 100.0];
        // A difference of exactly zero may only mean that the step was lost in rounding.
        let moves = self.try_at(options.step(), row) != 0.0 && self.steadier_than_first(row).is_none();
        smaller.into_iter().find(|&step| moves && options.agree(analytical, self.try_at(step, row)))
    }

    /// A larger step with which the derivative is right, if the rounding of f32 explains what all smaller ones give.
    fn step_beyond_rounding(&mut self, row: usize, analytical: f64) -> Option<f64> {
        let options = self.check.options;
        let first_gap = (analytical - self.try_at(options.step(), row)).abs();
        let mut steps = larger_steps(options.step(), self.input().abs()).peekable();
        while let Some(step) = steps.next() {
            let gap = (analytical - self.try_at(step, row)).abs();
            let tolerance = options.atol + options.rtol * analytical.abs();
            let noise = self.rounding(analytical) / step;
            let is_last = steps.peek().is_none();
            // If a larger step changes little, the first was not spoilt by rounding.
            if gap < first_gap / 4.0 && (gap <= tolerance || (is_last && gap <= tolerance + noise)) {
                return Some(step);
            }
            if gap.is_nan() || gap > tolerance + noise {
                return None;
            }
        }
        None
    }

    /// The difference for a larger step, if the first one is not repeated by its neighbour and the rounding of f32
    /// explains that. It is the one that is nearest to that for the next step.
    fn steadier_than_first(&mut self, row: usize) -> Option<f64> {
        let options = self.check.options;
        let first = self.try_at(options.step(), row);
        let later: Vec<f64> =
            larger_steps(options.step(), self.input().abs()).map(|step| self.try_at(step, row)).collect();
        // Steps that are lost in rounding all give zero, and so agree for no reason.
        let pairs = later.windows(2).filter(|pair| pair[0] != 0.0 && (pair[0] - pair[1]).is_finite());
        let best = pairs.min_by(|a, b| (a[0] - a[1]).abs().total_cmp(&(b[0] - b[1]).abs()))?;
        let is_explained = (first - best[0]).abs() <= self.rounding(best[0]) / options.step();
        (is_explained && options.agree(best[1], best[0]) && !options.agree(first, best[0])).then_some(best[0])
    }

    /// How far the rounding of f32 can move an output whose derivative is `slope`.
    fn rounding(&self, slope: f64) -> f64 {
        // An output may be a small difference of terms as large as the other outputs.
        let sizes = self.check.evaluation.values.iter().map(|value| value.abs()).filter(|size| size.is_finite());
        ROUNDINGS * f64::from(f32::EPSILON) * (sizes.fold(0.0, f64::max) + (slope * self.input()).abs())
    }

    fn input(&self) -> f64 {
        self.check.subject.variables[self.variable].values[self.element]
    }

    /// What else than a wrong backward pass may have made an entry fail, as the end of a sentence.
    fn hint(&self, entry: Entry, analytical: f64, numerical: f64) -> Result<String> {
        let check = self.check;
        let step = check.options.step();
        let nudge = Nudge::of_one(self.variable, self.element);
        let value = check.evaluation.values[entry.row];
        let change = |step: f64| check.nudged(&nudge, step).map_or(f64::NAN, |values| values[entry.row] - value);
        let opt_out = check.subject.variables[self.variable].opt_out;
        if !(numerical.is_finite() && analytical.is_finite()) {
            return Ok("; one of them is not finite, so see whether this input is at the end of its domain".into());
        }
        if change(0.0) != 0.0 {
            return Ok("; the function gives different results for the same inputs".into());
        }
        if analytical == 0.0 && !opt_out.is_empty() && !check.evaluation.reaches(self.variable)? {
            return Ok(format!("; it gets no gradient at all, and if that is meant, {opt_out}"));
        }
        // At a kink the slopes on the two sides differ, and by the same amount for any small step.
        let slopes = |step: f64| [(0.0 - change(-step)) / step, change(step) / step];
        let [left, right] = slopes(10.0 * step);
        let [far_left, far_right] = slopes(100.0 * step);
        if !check.options.agree(left, right) && ((far_right - far_left) / (right - left) - 1.0).abs() < 0.25 {
            return Ok(format!(
                "; the slope is {left:.3} on the left and {right:.3} on the right, so this input is at a kink"
            ));
        }
        let is_confirmed = |step: f64| check.options.agree((change(step) - change(-step)) / (2.0 * step), numerical);
        if !larger_steps(step, self.input().abs()).any(is_confirmed)
            || (numerical == 0.0 && !is_confirmed(LARGEST_STEP))
        {
            return Ok("; the differences change with the step, so rounding or a jump may be the cause".into());
        }
        Ok(String::new())
    }
}
