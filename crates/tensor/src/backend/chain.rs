//! Runs fused element-wise ops on the device that holds their inputs.

use tapegrad_core::family::{Holder, arrays_and_last};
use tapegrad_core::ops::chain::{Chain, Destination, Head, Input, Source};
use tapegrad_core::{Backend, Layout};
use tapegrad_cpu::Cpu;

use super::dispatch::{finish_reduction, operand};
use crate::device::Kind;
use crate::primitive::{NormOp, Primitive};
use crate::storage::{Storage, Stored};
use crate::{Device, Result, Tensor};

/// A chain with its operands.
pub(crate) struct Job<'a> {
    pub(crate) chain: Chain,
    /// A product, a convolution or a norm, and its inputs.
    pub(crate) head: Option<(&'a Primitive, Vec<Tensor>)>,
    /// Each with the layout of the steps that read it. They are given up.
    pub(crate) inputs: Vec<(Tensor, &'a Layout)>,
    /// The primitive of the chain's reduction.
    pub(crate) tail: Option<&'a Primitive>,
}

/// What a chain has computed. Each is dense, and lies as its shape rule's layout does.
pub(crate) struct Results {
    /// The results of the head. The first is of no use if a step has gone over it.
    pub(crate) head: Vec<Storage>,
    /// The result of each step that has a destination.
    pub(crate) steps: Vec<Storage>,
    pub(crate) tail: Option<Storage>,
}

impl Job<'_> {
    /// All primitives of the chain must have passed their shape rules.
    pub(crate) fn run(self, device: &Device) -> Result<Results> {
        super::check_settings()?;
        match device.0 {
            Kind::Cpu => self.run_on(Cpu),
            #[cfg(feature = "cuda")]
            Kind::Cuda(context) => self.run_on(context),
            Kind::Meta => unreachable!("nothing is put off on the meta device"),
        }
    }

    fn run_on<M: Stored>(mut self, backend: impl Backend<M>) -> Result<Results> {
        let reused = self.take_reusable::<M>();
        let has_head = self.head.is_some() || reused.is_some();
        let head = reused.or_else(|| self.head.as_ref().map(|(primitive, inputs)| head(primitive, inputs)));
        let inputs: Vec<_> = self.inputs.iter().map(|(x, read_as)| Input { operand: operand(x), read_as }).collect();
        let mut arrays = backend.chain(&self.chain, head, &inputs)?;

        let tail = match self.tail {
            Some(&Primitive::Reduce { dropped, divisor, .. }) => {
                let total = arrays.pop().expect("the reduction comes last");
                Some(M::store(finish_reduction(backend, total, dropped, divisor)?))
            }
            _ => None,
        };
        let destinations = || self.chain.steps.iter().filter_map(|step| step.destination);
        let new_count = destinations().filter(|&destination| destination == Destination::New).count();
        let mut new = arrays.split_off(arrays.len() - new_count).into_iter();
        debug_assert_eq!(has_head, !arrays.is_empty());
        let result = |destination| match destination {
            Destination::Head => M::store(arrays[0].clone()),
            Destination::New => M::store(new.next().expect("they were counted")),
        };
        let steps = destinations().map(result).collect();
        Ok(Results { head: arrays.into_iter().map(M::store).collect(), steps, tail })
    }

    /// Makes an input that nothing else can see the head of a chain that has none, so that a result can go over it.
    fn take_reusable<'h, M: Stored>(&mut self) -> Option<Head<'h, M>> {
        if self.head.is_some() || self.tail.is_some() {
            return None;
        }
        let steps = &mut self.chain.steps;
        let (input, step) = self.inputs.iter_mut().enumerate().find_map(|(index, (x, read_as))| {
            let step = steps.iter().rposition(|step| step.destination.is_some() && step.dtype == x.dtype())?;
            let lies_alike = M::within(&x.value.storage).is_some() && x.layout().lies_like(read_as);
            (lies_alike && Holder::<M>::array_mut(x).is_writable()).then_some((index, step))
        })?;
        steps[step].destination = Some(Destination::Head);
        let last = self.inputs.len() - 1;
        for source in steps.iter_mut().flat_map(|step| &mut step.sources) {
            match *source {
                Source::Input(index) if index == input => *source = Source::Head,
                Source::Input(index) if index == last => *source = Source::Input(input),
                _ => {}
            }
        }
        Some(Head::Array(self.inputs.swap_remove(input).0.array().clone()))
    }
}

fn head<'a, M: Stored>(primitive: &'a Primitive, inputs: &'a [Tensor]) -> Head<'a, M> {
    match primitive {
        &Primitive::Matmul { transposed } => {
            let (factors, bias) = arrays_and_last(inputs);
            Head::Matmul { factors, transposed, bias }
        }
        Primitive::Conv(conv) => {
            let (operands, bias) = arrays_and_last(inputs);
            Head::Conv { conv, operands, bias }
        }
        Primitive::Norm(NormOp::Forward(norm)) => {
            let [weight, bias] = [1, 2].map(|index| inputs.get(index).map(Holder::array));
            Head::Norm { norm, x: inputs[0].array(), weight, bias }
        }
        _ => unreachable!("{primitive:?} heads no chain"),
    }
}
