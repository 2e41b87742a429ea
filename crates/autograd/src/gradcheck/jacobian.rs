//! Comparing every entry of the Jacobian, and checking that the backward pass is a linear function.

use tapegrad_tensor::{Result, ensure};

use super::Check;
use super::evaluation::{coordinates, random_weights, wave};

impl Check<'_> {
    #[track_caller]
    pub(super) fn every_entry(&self) -> Result<()> {
        let rows = (0..self.evaluation.values.len()).map(|row| self.evaluation.row(row)).collect::<Result<Vec<_>>>()?;
        for (variable, own) in self.subject.variables.iter().enumerate() {
            for element in 0..own.values.len() {
                let mut column = self.column(variable, element);
                column.at(self.options.step())?;
                for (row, derivatives) in rows.iter().enumerate() {
                    column.judge(row, derivatives[variable][element])?;
                }
            }
        }
        Ok(())
    }

    /// An entry comes from a gradient that is all 0 and 1, which hides a backward pass that ignores it, squares it or
    /// drops its sign. So the rows are split into groups, and a combination of the groups' gradients must give that
    /// combination of their results. In the fast mode there are two groups, and otherwise each row is one.
    #[track_caller]
    pub(super) fn linearity(&self) -> Result<()> {
        /// Each output meets both signs, and the first meets sizes on both sides of 1.
        const SCALES: [f64; 2] = [2.3, -0.6];

        let count = self.evaluation.values.len();
        let (groups, weights) = if self.is_fast { (2, random_weights(count, 0)?) } else { (count, vec![1.0; count]) };
        let combined = |factor_of: &dyn Fn(usize) -> f64| {
            let scaled = weights.iter().enumerate().map(|(row, weight)| weight * factor_of(row * groups / count));
            self.evaluation.weighted_rows(&scaled.collect::<Vec<_>>())
        };
        let alone = (0..groups).map(|own| combined(&|group| f64::from(group == own))).collect::<Result<Vec<_>>>()?;
        for scale in SCALES {
            let factors: Vec<f64> = wave(groups, 0).iter().map(|factor| factor * scale).collect();
            for (index, gradient) in combined(&|group| factors[group])?.into_iter().enumerate() {
                let variable = &self.subject.variables[index];
                // In the fast mode a group's result is itself a sum, whose terms may be as large as any result.
                let hidden_terms = if self.is_fast { root_mean_square(&gradient) } else { 0.0 };
                for (element, found) in gradient.into_iter().enumerate() {
                    let terms = alone.iter().zip(&factors).map(|(own, factor)| own[index][element] * factor);
                    let expected: f64 = terms.clone().sum();
                    let magnitude = terms.map(f64::abs).sum::<f64>() + hidden_terms;
                    ensure!(
                        (found - expected).abs() <= self.options.atol + self.options.rtol * magnitude,
                        Autograd,
                        self.subject.op,
                        "the backward pass is not linear in the gradients that it is given, as if it did not multiply \
                         by them: with some other than 0 and 1, it gives {} at {:?} {found}, and not {expected}",
                        variable.name,
                        coordinates(element, &variable.tensor)
                    );
                }
            }
        }
        Ok(())
    }

    #[track_caller]
    pub(super) fn repeatability(&self) -> Result<()> {
        let Some(tolerance) = self.options.nondet_tol else { return Ok(()) };
        let weights = random_weights(self.evaluation.values.len(), 0)?;
        let passes = self.evaluation.weighted_rows(&weights)?.into_iter().zip(self.evaluation.weighted_rows(&weights)?);
        for (variable, (first, second)) in self.subject.variables.iter().zip(passes) {
            for (element, (first, second)) in first.into_iter().zip(second).enumerate() {
                ensure!(
                    (first - second).abs() <= tolerance,
                    Autograd,
                    self.subject.op,
                    "two equal backward passes give {} at {:?} {first} and {second}, which is more than nondet_tol apart",
                    variable.name,
                    coordinates(element, &variable.tensor)
                );
            }
        }
        Ok(())
    }
}

pub(super) fn root_mean_square(values: &[f64]) -> f64 {
    (values.iter().map(|value| value * value).sum::<f64>() / values.len().max(1) as f64).sqrt()
}
