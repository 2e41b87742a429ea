//! Checking derivatives against finite differences.

use tapegrad_tensor::{AsTensor, DType, Result, Tensor, bail, ensure, options};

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
/// element and output that disagree, with both values.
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

struct Check {
    op: &'static str,
    options: GradcheckOptions,
    /// How many inputs the user's function has.
    inputs: usize,
}

impl Check {
    #[track_caller]
    fn first_order(&self, function: &Function<'_>, inputs: &[Tensor]) -> Result<()> {
        let GradcheckOptions { eps, atol, rtol } = self.options;
        ensure!(eps > 0.0 && eps.is_finite(), Argument, self.op, "eps must be positive, but is {eps}");
        let tracked = track(inputs)?;
        ensure!(tracked.iter().any(Tensor::is_tracked), DType, self.op, "no input is a float or complex tensor");
        let outputs = enable_grad(|| function(&tracked))?;
        let checked: Vec<usize> = (0..outputs.len()).filter(|&index| outputs[index].dtype().is_inexact()).collect();

        // One row per element of the outputs, each with the gradient of every input.
        let mut rows = Vec::new();
        for &output in &checked {
            let count = parts(&outputs[output])?.numel();
            for element in 0..count {
                let unit: Vec<f64> = (0..count).map(|other| f64::from(other == element)).collect();
                let seed = (outputs[output].clone(), assemble(&unit, &outputs[output])?);
                let grads = pull_back(vec![seed], &tracked, false)?;
                let grads = grads.iter().map(|grad| parts(grad)?.to_vec::<f64>()).collect::<Result<Vec<_>>>()?;
                rows.push((output, element, grads));
            }
        }

        for (input, x) in inputs.iter().enumerate().filter(|(_, x)| x.dtype().is_inexact()) {
            let values = parts(x)?.to_vec::<f64>()?;
            for element in 0..values.len() {
                let evaluate = |step: f64| {
                    let (mut values, mut inputs) = (values.clone(), inputs.to_vec());
                    values[element] += step;
                    inputs[input] = assemble(&values, x)?;
                    // Tracked, because the function may differentiate inside.
                    let outputs = enable_grad(|| function(&track(&inputs)?))?;
                    let values = checked.iter().filter_map(|&index| outputs.get(index)).map(|y| parts(y)?.to_vec());
                    Ok::<Vec<f64>, tapegrad_tensor::Error>(values.collect::<Result<Vec<_>>>()?.concat())
                };
                let (above, below) = (evaluate(eps)?, evaluate(-eps)?);
                let steady = above.len() == rows.len() && below.len() == rows.len();
                ensure!(steady, Autograd, self.op, "the outputs change shape when input {input} is nudged");
                for (row, (output, at, grads)) in rows.iter().enumerate() {
                    let (numerical, analytical) = ((above[row] - below[row]) / (2.0 * eps), grads[input][element]);
                    let agrees = (analytical - numerical).abs() <= atol + rtol * numerical.abs();
                    if !agrees || numerical.is_infinite() {
                        let (of, to) = (position(*at, &parts(&outputs[*output])?), position(element, &parts(x)?));
                        let (output, input) = (self.output_name(*output), self.input_name(input));
                        bail!(
                            Autograd,
                            self.op,
                            "the derivative of {output} at {of:?} with respect to {input} at {to:?} is {analytical} \
                             by the backward pass, but {numerical} by finite differences"
                        );
                    }
                }
            }
        }
        Ok(())
    }

    #[track_caller]
    fn second_order(&self, function: &Function<'_>, inputs: &[Tensor]) -> Result<()> {
        let mut arguments = inputs.to_vec();
        for output in enable_grad(|| function(&track(inputs)?))? {
            // Any values will do that are not special.
            let count = parts(&output)?.numel();
            let wave: Vec<f64> = (0..count).map(|index| ((index + arguments.len()) as f64 * 0.7).cos()).collect();
            arguments.push(assemble(&wave, &output)?);
        }
        let backward = |arguments: &[Tensor]| {
            let (inputs, seeds) = arguments.split_at(self.inputs);
            pull_back(function(inputs)?.into_iter().zip(seeds.iter().cloned()).collect(), inputs, true)
        };
        self.first_order(&backward, &arguments)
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
