//! Checking derivatives against finite differences.

use tapegrad_tensor::{AsTensor, DType, Result, Tensor, ensure, options};

use crate::gradients::check_fit;
use crate::{Autograd, Tensors, enable_grad, grad_many_with};

options! {
    /// The options of [`gradcheck_with`] and [`gradgradcheck_with`].
    GradcheckOptions {
        /// The step of the central differences.
        eps: f64 = 1e-6,
        /// The absolute tolerance.
        atol: f64 = 1e-5,
        /// The tolerance relative to the finite difference.
        rtol: f64 = 1e-3,
    }
}

/// Checks every entry of a function's Jacobian against central differences. The error names the first input,
/// element and output that disagree, with both values. It also checks that the backward pass is linear in the
/// gradients that it is given, which one that ignores them is not.
///
/// Float and complex inputs are converted to double precision and checked; the others are passed as they are. The
/// function runs twice per input element and its backward pass once per output element, so keep the inputs small,
/// and away from points where the function has a kink. A complex element is reported by its parts, `[.., 0]` and
/// `[.., 1]`.
#[track_caller]
pub fn gradcheck<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
) -> Result<()> {
    gradcheck_with(function, inputs, |o| o)
}

/// [`gradcheck`] with another step or other tolerances.
#[track_caller]
pub fn gradcheck_with<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
    options: impl FnOnce(GradcheckOptions) -> GradcheckOptions,
) -> Result<()> {
    let check = Check { op: "gradcheck", options: options(Default::default()), inputs: N };
    check.first_order(&on_slices(function), &widen(&inputs)?)
}

/// Checks second derivatives: it is [`gradcheck`] on the function's backward pass, with respect to both the inputs
/// and the gradients of the outputs.
#[track_caller]
pub fn gradgradcheck<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
) -> Result<()> {
    gradgradcheck_with(function, inputs, |o| o)
}

/// [`gradgradcheck`] with another step or other tolerances.
#[track_caller]
pub fn gradgradcheck_with<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
    options: impl FnOnce(GradcheckOptions) -> GradcheckOptions,
) -> Result<()> {
    let check = Check { op: "gradgradcheck", options: options(Default::default()), inputs: N };
    check.second_order(&on_slices(function), &widen(&inputs)?)
}

type Function<'a> = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a;

fn on_slices<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
) -> impl Fn(&[Tensor]) -> Result<Vec<Tensor>> {
    move |inputs| Ok(function(inputs.try_into().expect("as many inputs as were given"))?.to_list())
}

fn widen(inputs: &[impl AsTensor]) -> Result<Vec<Tensor>> {
    let double = |x: Tensor| x.to(if x.dtype().is_inexact() { x.dtype().promote(DType::F64) } else { x.dtype() });
    inputs.iter().map(|input| double(input.to_tensor()?.detach())).collect()
}

/// A tensor as real numbers. A gradient in PyTorch's convention is that of these parts.
fn parts(tensor: &Tensor) -> Result<Tensor> {
    if tensor.is_complex() { tensor.view_as_real() } else { Ok(tensor.clone()) }
}

/// The tensor like `model` whose [`parts`] are `values`.
fn assemble(values: &[f64], model: &Tensor) -> Result<Tensor> {
    let tensor = Tensor::from_slice(values, parts(model)?.shape())?;
    if model.is_complex() { tensor.view_as_complex()? } else { tensor }.to(model)
}

/// The inputs, with those that can have a gradient tracked.
fn track(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    inputs.iter().map(|x| if x.dtype().is_inexact() { x.requires_grad() } else { Ok(x.clone()) }).collect()
}

/// The gradient of each input, which is zero where none arrives.
fn pull_back(seeds: Vec<(Tensor, Tensor)>, inputs: &[Tensor], create_graph: bool) -> Result<Vec<Tensor>> {
    let seeds: Vec<_> = seeds.into_iter().filter(|(output, _)| output.is_tracked()).collect();
    let tracked: Vec<Tensor> = inputs.iter().filter(|x| x.is_tracked()).cloned().collect();
    let mut found = grad_many_with(&seeds, &tracked, |o| o.retain_graph(true).create_graph(create_graph))?.into_iter();
    let gradient = |x: &Tensor| match x.is_tracked().then(|| found.next()).flatten().flatten() {
        Some(grad) => check_fit("gradcheck", &grad, x).map(|()| grad),
        None => x.zeros_like(),
    };
    inputs.iter().map(gradient).collect()
}

/// Numbers of both signs that are not special, and that differ with `phase`.
fn wave(count: usize, phase: usize) -> Vec<f64> {
    (0..count).map(|index| ((index + phase) as f64 * 0.7).cos()).collect()
}

/// One call of a function, on tracked inputs.
struct Evaluation {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
}

/// The derivatives of one real element of an output.
struct Row {
    output: usize,
    element: usize,
    /// For each input, the derivative with respect to each of its [`parts`].
    derivatives: Vec<Vec<f64>>,
}

impl Evaluation {
    fn new(function: &Function<'_>, inputs: &[Tensor]) -> Result<Self> {
        let inputs = track(inputs)?;
        Ok(Self { outputs: enable_grad(|| function(&inputs))?, inputs })
    }

    /// The outputs that can have a gradient, with their positions.
    fn inexact_outputs(&self) -> impl Iterator<Item = (usize, &Tensor)> {
        self.outputs.iter().enumerate().filter(|(_, output)| output.dtype().is_inexact())
    }

    /// The real elements of those outputs, in the order of the Jacobian's rows.
    fn values(&self) -> Result<Vec<f64>> {
        let values = self.inexact_outputs().map(|(_, output)| parts(output)?.to_vec());
        Ok(values.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The [`parts`] of each input's gradient.
    fn gradients(&self, seeds: Vec<(Tensor, Tensor)>) -> Result<Vec<Vec<f64>>> {
        pull_back(seeds, &self.inputs, false)?.iter().map(|grad| parts(grad)?.to_vec()).collect()
    }

    /// The Jacobian, from one backward pass per row.
    fn jacobian(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for (output, y) in self.inexact_outputs() {
            let count = parts(y)?.numel();
            for element in 0..count {
                let unit: Vec<f64> = (0..count).map(|other| f64::from(other == element)).collect();
                let derivatives = self.gradients(vec![(y.clone(), assemble(&unit, y)?)])?;
                rows.push(Row { output, element, derivatives });
            }
        }
        Ok(rows)
    }

    /// The sum of the Jacobian's rows with these weights, from one backward pass.
    fn weighted_rows(&self, mut weights: &[f64]) -> Result<Vec<Vec<f64>>> {
        let mut seeds = Vec::new();
        for (_, y) in self.inexact_outputs() {
            let own = weights.split_off(..parts(y)?.numel()).expect("one weight per row");
            seeds.push((y.clone(), assemble(own, y)?));
        }
        self.gradients(seeds)
    }
}

struct Check {
    op: &'static str,
    options: GradcheckOptions,
    /// How many inputs the user's function has.
    inputs: usize,
}

impl Check {
    #[track_caller]
    fn first_order(&self, function: &Function<'_>, inputs: &[Tensor]) -> Result<()> {
        let eps = self.options.eps;
        ensure!(eps > 0.0 && eps.is_finite(), Argument, self.op, "eps must be positive, but is {eps}");
        let has_inexact = inputs.iter().any(|x| x.dtype().is_inexact());
        ensure!(has_inexact, DType, self.op, "no input is a float or complex tensor");
        let evaluation = Evaluation::new(function, inputs)?;
        let rows = evaluation.jacobian()?;
        for input in (0..inputs.len()).filter(|&input| inputs[input].dtype().is_inexact()) {
            self.finite_differences(function, inputs, input, &evaluation, &rows)?;
        }
        self.linearity(&evaluation, &rows)
    }

    #[track_caller]
    fn second_order(&self, function: &Function<'_>, inputs: &[Tensor]) -> Result<()> {
        let evaluation = Evaluation::new(function, inputs)?;
        let mut arguments = inputs.to_vec();
        for output in &evaluation.outputs {
            arguments.push(assemble(&wave(parts(output)?.numel(), arguments.len()), output)?);
        }
        let backward = |arguments: &[Tensor]| {
            let (inputs, seeds) = arguments.split_at(self.inputs);
            pull_back(function(inputs)?.into_iter().zip(seeds.iter().cloned()).collect(), inputs, true)
        };
        self.first_order(&backward, &arguments)?;
        // A backward pass that ignores its gradient agrees with its own finite differences.
        self.linearity(&evaluation, &evaluation.jacobian()?)
    }

    /// Compares the columns of the Jacobian that belong to one input with central differences.
    #[track_caller]
    fn finite_differences(
        &self,
        function: &Function<'_>,
        inputs: &[Tensor],
        input: usize,
        evaluation: &Evaluation,
        rows: &[Row],
    ) -> Result<()> {
        let GradcheckOptions { eps, atol, rtol } = self.options;
        let x = parts(&inputs[input])?;
        let values = x.to_vec::<f64>()?;
        for element in 0..values.len() {
            let nudged = |step: f64| {
                let mut values = values.clone();
                values[element] += step;
                let mut inputs = inputs.to_vec();
                inputs[input] = assemble(&values, &inputs[input])?;
                // Tracked, because the function may differentiate inside.
                Evaluation::new(function, &inputs)?.values()
            };
            let above = nudged(eps)?;
            let below = nudged(-eps)?;
            let steady = above.len() == rows.len() && below.len() == rows.len();
            ensure!(steady, Autograd, self.op, "the outputs change shape when input {input} is nudged");
            for (index, row) in rows.iter().enumerate() {
                let numerical = (above[index] - below[index]) / (2.0 * eps);
                let analytical = row.derivatives[input][element];
                let agrees = (analytical - numerical).abs() <= atol + rtol * numerical.abs();
                ensure!(
                    agrees && numerical.is_finite(),
                    Autograd,
                    self.op,
                    "the derivative of {} at {:?} with respect to {} at {:?} is {analytical} by the backward pass, \
                     but {numerical} by finite differences",
                    self.output_name(row.output),
                    position(row.element, &parts(&evaluation.outputs[row.output])?),
                    self.input_name(input),
                    position(element, &x)
                );
            }
        }
        Ok(())
    }

    /// The rows come from gradients that are all 0 and 1, which hide a backward pass that ignores them, squares them or
    /// drops their sign. So other gradients must give the same combination of the rows.
    #[track_caller]
    fn linearity(&self, evaluation: &Evaluation, rows: &[Row]) -> Result<()> {
        /// Each output meets both signs, and the first meets sizes on both sides of 1.
        const SCALES: [f64; 2] = [2.3, -0.6];
        let GradcheckOptions { atol, rtol, .. } = self.options;
        for scale in SCALES {
            let weights: Vec<f64> = wave(rows.len(), 0).iter().map(|weight| weight * scale).collect();
            for (input, gradient) in evaluation.weighted_rows(&weights)?.into_iter().enumerate() {
                for (element, found) in gradient.into_iter().enumerate() {
                    let terms = rows.iter().zip(&weights).map(|(row, weight)| row.derivatives[input][element] * weight);
                    let expected: f64 = terms.clone().sum();
                    let magnitude: f64 = terms.map(f64::abs).sum();
                    let agrees = (found - expected).abs() <= atol + rtol * magnitude;
                    ensure!(
                        agrees,
                        Autograd,
                        self.op,
                        "the backward pass is not linear in the gradients that it is given, as if it did not multiply \
                         by them: with some other than 0 and 1, it gives {} at {:?} {found}, and not {expected}",
                        self.input_name(input),
                        position(element, &parts(&evaluation.inputs[input])?)
                    );
                }
            }
        }
        Ok(())
    }

    fn input_name(&self, index: usize) -> String {
        match index.checked_sub(self.inputs) {
            None => format!("input {index}"),
            Some(output) => format!("the gradient of output {output}"),
        }
    }

    fn output_name(&self, index: usize) -> String {
        if self.op == "gradcheck" { format!("output {index}") } else { format!("the gradient of input {index}") }
    }
}

/// The coordinates of the element with a row-major index.
fn position(mut index: usize, tensor: &Tensor) -> Vec<usize> {
    let mut coordinates = tensor.shape().to_vec();
    for size in coordinates.iter_mut().rev() {
        (*size, index) = (index % *size, index / *size);
    }
    coordinates
}
