//! Checking derivatives against finite differences.
//!
//! A [`Subject`] is the user's function with all that it is differentiated by. A check looks for an entry of its
//! Jacobian that may be wrong, among all entries or by a `search`, and `entry` then judges that one entry. So both
//! modes have the same tolerances and the same messages.

mod entry;
mod evaluation;
mod jacobian;
mod search;
mod subject;
mod transforms;

use tapegrad_tensor::seam::IntList;
use tapegrad_tensor::{AsTensor, Result, Tensor, ensure, options};

use crate::Tensors;
use evaluation::Evaluation;
use subject::Subject;

/// Checking every entry takes two calls per input element and a backward pass per output element. Up to this many
/// elements in all, that is a fraction of a second for a single op.
const MOST_FOR_EVERY_ENTRY: usize = 1024;

options! {
    /// The options of [`gradcheck_with`] and [`gradgradcheck_with`].
    GradcheckOptions {
        /// The step of the central differences. Without it the step is 1e-6, and other steps are tried where that one
        /// is spoilt by the rounding of f32 or by a kink nearby.
        eps: Option<f64>,
        /// The absolute tolerance.
        atol: f64 = 1e-5,
        /// The tolerance relative to the finite difference.
        rtol: f64 = 1e-3,
        /// The positions of float inputs that have no gradient on purpose, and are not checked.
        constants: IntList,
        /// Whether to search for a wrong entry by random projections, and not to compare every entry. By default that
        /// is done if the inputs, parameters and outputs have more than 1,024 elements in all.
        fast_mode: Option<bool>,
        /// Whether `jvp` must agree with the backward pass. By default it must if the function can run under `jvp`.
        check_forward_ad: Option<bool>,
        /// Whether `vmap` over the function and its backward pass must agree with a loop. By default it must if the
        /// function can run under `vmap`.
        check_batched_grad: Option<bool>,
        /// If it is given, two backward passes with the same gradients must not differ by more than this.
        nondet_tol: Option<f64>,
    }
}

impl GradcheckOptions {
    /// The step that is tried first. It is PyTorch's.
    fn step(&self) -> f64 {
        self.eps.unwrap_or(1e-6)
    }

    /// Whether `found` is within the tolerances of `expected`.
    fn agree(&self, found: f64, expected: f64) -> bool {
        expected.is_finite() && (found - expected).abs() <= self.atol + self.rtol * expected.abs()
    }
}

/// Checks a function's derivatives against central differences. The error names an input, an element and an output
/// that disagree, with both values, and says if a kink or rounding may be the cause.
///
/// It checks the float and complex inputs, and every [`Param`](crate::Param) that the function reads and that is not
/// frozen. So a closure that calls a model checks the whole model. It works on copies in double precision, and leaves
/// parameters and buffers as they were. If the function refuses double precision, it is given the original dtypes. Each
/// call starts from the same state of the thread's generator, so dropout draws the same mask.
///
/// It also checks that the backward pass is linear in the gradients that it is given, which one that ignores them is
/// not, and that the function gives the same derivatives under `jvp` and `vmap`, if it can run there.
///
/// A complex element is reported by its parts, `[.., 0]` and `[.., 1]`.
///
/// ```
/// # use {tapegrad_autograd::*, tapegrad_tensor::*};
/// let cube = CustomOp::new("cube", |[x]| Ok([x.pow(3)?]), |[g], [x], _| Ok([g.mul(x.square()?)?.mul(2)?]));
/// let error = gradcheck(|[x]| cube.call([x]), [Tensor::new([0.0, 2.0])?]).unwrap_err();
/// assert!(error.message().contains("input 0 at [1] is 8 by the backward pass"));
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn gradcheck<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
) -> Result<()> {
    gradcheck_with(function, inputs, |o| o)
}

/// [`gradcheck`] with other tolerances, with constant inputs, or with other checks.
#[track_caller]
pub fn gradcheck_with<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
    options: impl FnOnce(GradcheckOptions) -> GradcheckOptions,
) -> Result<()> {
    first_order(&on_slices(function), &to_tensors(&inputs)?, &options(Default::default()))
}

/// Checks second derivatives: it is [`gradcheck`] on the function's backward pass, with respect to both the inputs
/// and the gradients of the outputs. It does not try `jvp` and `vmap`.
#[track_caller]
pub fn gradgradcheck<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
) -> Result<()> {
    gradgradcheck_with(function, inputs, |o| o)
}

/// [`gradgradcheck`] with other tolerances, or with constant inputs.
#[track_caller]
pub fn gradgradcheck_with<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
    inputs: [impl AsTensor; N],
    options: impl FnOnce(GradcheckOptions) -> GradcheckOptions,
) -> Result<()> {
    second_order(&on_slices(function), &to_tensors(&inputs)?, &options(Default::default()))
}

type Function<'a> = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'a;

fn on_slices<const N: usize, R: Tensors>(
    function: impl Fn(&[Tensor; N]) -> Result<R>,
) -> impl Fn(&[Tensor]) -> Result<Vec<Tensor>> {
    move |inputs| Ok(function(inputs.try_into().expect("as many inputs as were given"))?.to_list())
}

#[track_caller]
fn to_tensors(inputs: &[impl AsTensor]) -> Result<Vec<Tensor>> {
    inputs.iter().map(|input| Ok(input.to_tensor()?.detach())).collect()
}

#[track_caller]
fn first_order(function: &Function<'_>, inputs: &[Tensor], options: &GradcheckOptions) -> Result<()> {
    let subject = Subject::new("gradcheck", function, inputs, &options.constants)?;
    let check = Check::new(&subject, options)?;
    check.derivatives()?;
    check.linearity()?;
    check.repeatability()?;
    check.forward_mode()?;
    check.batching()
}

#[track_caller]
fn second_order(function: &Function<'_>, inputs: &[Tensor], options: &GradcheckOptions) -> Result<()> {
    let subject = Subject::new("gradgradcheck", function, inputs, &options.constants)?;
    let first = Check::new(&subject, options)?;
    let backward = subject.backward_pass(&first.evaluation)?;
    let second = Check::new(&backward, options)?;
    second.derivatives()?;
    second.linearity()?;
    second.repeatability()?;
    // A backward pass that ignores its gradient agrees with its own finite differences.
    first.linearity()
}

/// A subject that has been evaluated at the point where it is checked.
struct Check<'a> {
    subject: &'a Subject<'a>,
    options: &'a GradcheckOptions,
    evaluation: Evaluation,
    is_fast: bool,
}

impl<'a> Check<'a> {
    #[track_caller]
    fn new(subject: &'a Subject<'a>, options: &'a GradcheckOptions) -> Result<Self> {
        let eps = options.step();
        ensure!(eps > 0.0 && eps.is_finite(), Argument, subject.op, "eps must be positive, but is {eps}");
        let evaluation = Evaluation::new(subject, &subject.point())?;
        let elements = evaluation.values.len() + subject.variables.iter().map(|x| x.values.len()).sum::<usize>();
        let is_fast = options.fast_mode.unwrap_or(elements > MOST_FOR_EVERY_ENTRY);
        Ok(Self { subject, options, evaluation, is_fast })
    }

    #[track_caller]
    fn derivatives(&self) -> Result<()> {
        if self.is_fast { self.search_for_wrong_entry() } else { self.every_entry() }
    }
}
