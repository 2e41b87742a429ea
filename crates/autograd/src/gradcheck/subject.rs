//! A user's function as a function of nothing but the tensors that it is differentiated by.

use std::cell::RefCell;
use std::rc::Rc;

use tapegrad_tensor::seam::Finally;
use tapegrad_tensor::{DType, Generator, Result, Tensor, ensure};

use super::Function;
use super::evaluation::{Evaluation, assemble, parts, pull_back, wave};
use crate::param::{StandIn, intercept};
use crate::tape::next_number;
use crate::{Autograd, Param, enable_grad};

/// A tensor that the subject is differentiated by.
pub(super) struct Variable {
    pub(super) name: String,
    /// In double precision.
    pub(super) tensor: Tensor,
    /// Its real numbers, in row-major order.
    pub(super) values: Vec<f64>,
    /// What a user can do if it is meant to have no gradient.
    pub(super) opt_out: &'static str,
}

impl Variable {
    fn new(name: String, tensor: &Tensor, opt_out: &'static str) -> Result<Self> {
        let tensor = widened(&tensor.detach())?;
        Ok(Self { name, values: parts(&tensor)?.to_vec()?, tensor, opt_out })
    }
}

pub(super) struct Subject<'a> {
    pub(super) op: &'static str,
    pub(super) variables: Vec<Variable>,
    /// A name for each output, unless their positions serve.
    output_names: Vec<String>,
    function: Box<Function<'a>>,
}

impl<'a> Subject<'a> {
    /// Its variables are the inexact `inputs` that are not among `constants`, and then the parameters that `function`
    /// reads.
    #[track_caller]
    pub(super) fn new(
        op: &'static str,
        function: &'a Function<'a>,
        inputs: &[Tensor],
        constants: &[i64],
    ) -> Result<Self> {
        let count = inputs.len();
        let exist = constants.iter().all(|position| (0..count as i64).contains(position));
        ensure!(exist, Argument, op, "the constants {constants:?} are not among the {count} inputs");
        let is_variable =
            |&position: &usize| inputs[position].dtype().is_inexact() && !constants.contains(&(position as i64));
        let mut call = Call {
            function,
            inputs: inputs.to_vec(),
            positions: (0..count).filter(is_variable).collect(),
            params: Vec::new(),
            widens: true,
            first_own_number: next_number(),
            generator_state: Generator::current().state(),
        };
        if let Err(refusal) = call.find_params() {
            call.widens = false;
            call.find_params().map_err(|_| refusal)?;
        }

        let mut variables = Vec::new();
        for &position in &call.positions {
            variables.push(Variable::new(format!("input {position}"), &inputs[position], "name it in `constants`")?);
        }
        for param in &call.params {
            let value = param.tensor()?;
            let name = match param.paths().first() {
                Some(path) => format!("the parameter {path:?}"),
                None => format!("a captured Param of shape {:?}", value.shape()),
            };
            variables.push(Variable::new(name, &value, "freeze it")?);
        }
        ensure!(!variables.is_empty(), DType, op, "no input is a float or complex tensor, and no Param is read");
        let function = Box::new(move |variables: &[Tensor]| Ok(call.run(variables)?.0));
        Ok(Self { op, variables, output_names: Vec::new(), function })
    }

    /// The backward pass, as a function of this subject's variables and of the gradients of its outputs.
    pub(super) fn backward_pass(&'a self, evaluation: &Evaluation) -> Result<Self> {
        let mut variables = Vec::new();
        for variable in &self.variables {
            variables.push(Variable::new(variable.name.clone(), &variable.tensor, variable.opt_out)?);
        }
        for (position, output) in evaluation.inexact_outputs() {
            let seed = assemble(&wave(parts(output)?.numel(), variables.len()), output)?;
            variables.push(Variable::new(format!("the gradient of output {position}"), &seed, "")?);
        }
        let function = Box::new(|arguments: &[Tensor]| {
            let (variables, seeds) = arguments.split_at(self.variables.len());
            let outputs = self.call(variables)?.into_iter().filter(|output| output.dtype().is_inexact());
            let seeds = outputs.zip(seeds).map(|(output, seed)| Ok((output.clone(), seed.to(&output)?)));
            pull_back(seeds.collect::<Result<_>>()?, variables, true)
        });
        let output_names = self.variables.iter().map(|variable| format!("the gradient of {}", variable.name)).collect();
        Ok(Self { op: self.op, variables, output_names, function })
    }

    /// The variables' values at the point where the subject is checked.
    pub(super) fn point(&self) -> Vec<Tensor> {
        self.variables.iter().map(|variable| variable.tensor.clone()).collect()
    }

    pub(super) fn call(&self, variables: &[Tensor]) -> Result<Vec<Tensor>> {
        (self.function)(variables)
    }

    pub(super) fn output_name(&self, position: usize) -> String {
        self.output_names.get(position).cloned().unwrap_or_else(|| format!("output {position}"))
    }
}

fn widened(x: &Tensor) -> Result<Tensor> {
    x.to(if x.dtype().is_inexact() { x.dtype().promote(DType::F64) } else { x.dtype() })
}

/// How the user's function is called so that it depends on nothing but the variables, and changes nothing.
struct Call<'a> {
    function: &'a Function<'a>,
    /// As they were given.
    inputs: Vec<Tensor>,
    /// Those of the inputs that are variables.
    positions: Vec<usize>,
    /// The variables after those.
    params: Vec<Param>,
    /// Whether the function gets double precision, or else each tensor in the dtype that it had.
    widens: bool,
    /// A parameter whose leaf has this number or a later one was made by the function itself, and is left alone.
    first_own_number: u64,
    generator_state: [u64; 2],
}

impl Call<'_> {
    /// Runs the function and its backward pass once, to see that they work and which parameters they read.
    fn find_params(&mut self) -> Result<()> {
        let inputs = self.positions.iter().map(|&position| widened(&self.inputs[position])?.requires_grad());
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let (outputs, unknown) = enable_grad(|| self.run(&inputs))?;
        let seeds = outputs.into_iter().map(|output| Ok((output.clone(), output.ones_like()?)));
        pull_back(seeds.collect::<Result<_>>()?, &inputs, false)?;
        self.params = unknown;
        Ok(())
    }

    /// The outputs, and the trained parameters that were read but are not among the variables.
    fn run(&self, variables: &[Tensor]) -> Result<(Vec<Tensor>, Vec<Param>)> {
        let widens = self.widens;
        let as_passed =
            move |value: &Tensor, original: &Tensor| if widens { widened(value) } else { value.to(original) };
        let (for_inputs, for_params) = variables.split_at(self.positions.len());
        let mut inputs = self.inputs.iter().map(|input| as_passed(input, input)).collect::<Result<Vec<_>>>()?;
        for (&position, variable) in self.positions.iter().zip(for_inputs) {
            inputs[position] = as_passed(variable, &self.inputs[position])?;
        }

        let known: Vec<_> = self.params.iter().map(Param::id).zip(for_params.iter().cloned()).collect();
        let unknown = Rc::new(RefCell::new(Vec::<Param>::new()));
        let found = Rc::clone(&unknown);
        let first_own_number = self.first_own_number;
        let stand_in: Rc<StandIn> = Rc::new(move |param, value| {
            let Some(param) = param else { return as_passed(&value, &value).map(Some) };
            if let Some((_, variable)) = known.iter().find(|(id, _)| *id == param.id()) {
                return as_passed(variable, &value).map(Some);
            }
            if param.leaf_number() >= first_own_number {
                return Ok(None);
            }
            let stand_in = as_passed(&value, &value)?;
            if param.is_frozen() {
                return Ok(Some(stand_in));
            }
            if found.borrow().iter().all(|other| other.id() != param.id()) {
                found.borrow_mut().push(param.clone());
            }
            stand_in.requires_grad().map(Some)
        });

        let outer_state = Generator::current().state();
        let _restore = Finally::new(|| Generator::current().set_state(outer_state));
        Generator::current().set_state(self.generator_state);
        let outputs = intercept(stand_in, || (self.function)(&inputs))?;
        Ok((outputs, unknown.take()))
    }
}
