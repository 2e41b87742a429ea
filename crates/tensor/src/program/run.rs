//! Carries out a plan. Each value is let go at its last use, so that a later result can reuse its memory.

use std::sync::Arc;

use tapegrad_core::clock::Instant;
use tapegrad_core::ops::chain::{Chain, Destination, Reduction, Source, Step};

use super::layout::Role;
use super::{Instruction, Operand, Plan};
use crate::backend::chain::Job;
use crate::modes::{Event, Modes};
use crate::primitive::Primitive;
use crate::promise::Promise;
use crate::storage::Storage;
use crate::{Result, Tensor};

pub(super) struct Run<'a> {
    plan: &'a Plan,
    /// For each value, its memory while that is needed.
    memory: Vec<Option<Storage>>,
    /// For each value, how many operands have yet to read it.
    readers: Vec<usize>,
    /// For each value that is wanted, where it goes.
    promises: Vec<Option<Arc<Promise>>>,
}

impl<'a> Run<'a> {
    /// Keeps every promise. After a failure, those that remain get its error.
    pub(super) fn all(
        plan: &'a Plan,
        mut memory: Vec<Option<Storage>>,
        promises: Vec<Option<Arc<Promise>>>,
    ) -> Result<()> {
        let mut readers = vec![0; memory.len()];
        for &index in plan.passes.iter().flatten() {
            plan.program.instructions[index].operands.iter().for_each(|operand| readers[operand.value] += 1);
        }
        memory.iter_mut().zip(&readers).filter(|&(_, &readers)| readers == 0).for_each(|(unread, _)| *unread = None);
        let mut run = Self { plan, memory, readers, promises };
        for pass in &plan.passes {
            let first = &plan.program.instructions[pass[0]];
            if let Err(error) = if pass.len() == 1 { run.single(first) } else { run.fused(pass) } {
                let error = error.blame(first.name, first.caller);
                run.promises.iter().flatten().for_each(|promise| _ = promise.outcome.set(Err(error.clone())));
                return Err(error);
            }
        }
        Ok(())
    }

    fn tensor(&self, operand: &Operand) -> Tensor {
        Tensor::wrap(
            self.memory[operand.value].as_ref().expect("a pass follows those it reads").viewed(&operand.layout),
        )
    }

    fn release_operands(&mut self, instruction: &Instruction) {
        for operand in &instruction.operands {
            self.readers[operand.value] -= 1;
            if self.readers[operand.value] == 0 {
                self.memory[operand.value] = None;
            }
        }
    }

    /// Whether anything will read a value whose producer's pass has released its operands.
    fn is_needed(&self, value: usize) -> bool {
        self.readers[value] > 0 || self.promises[value].is_some()
    }

    fn store(&mut self, value: usize, storage: Storage) {
        if let Some(promise) = self.promises[value].take() {
            _ = promise.outcome.set(Ok(storage.clone()));
        }
        self.memory[value] = (self.readers[value] > 0).then_some(storage);
    }

    /// Stores a result that its own kernel has laid out.
    fn store_checked(&mut self, value: usize, storage: Storage) {
        let promised = &self.plan.program.values[value].layout;
        assert!(storage.layout().lies_like(promised), "a kernel gave {:?}, not {promised:?}", storage.layout());
        debug_assert_eq!(storage.layout().strides, promised.strides);
        self.store(value, storage);
    }

    fn single(&mut self, instruction: &Instruction) -> Result<()> {
        let mut inputs: Vec<Tensor> = instruction.operands.iter().map(|operand| self.tensor(operand)).collect();
        self.release_operands(instruction);
        for (value, output) in instruction.results.clone().zip(instruction.call().run_now(&mut inputs)?) {
            self.store_checked(value, output.value.storage.clone());
        }
        Ok(())
    }

    fn fused(&mut self, pass: &[usize]) -> Result<()> {
        let plan = self.plan;
        let start = Instant::now();
        let members = || pass.iter().map(|&index| (plan.roles[index].0, &plan.program.instructions[index]));
        let find = |wanted: Role| members().find(|(role, _)| *role == wanted).map(|(_, instruction)| instruction);
        let head = find(Role::Head);
        let tail = find(Role::Tail);
        let steps: Vec<_> = members().filter(|(role, _)| matches!(role, Role::Step(_))).map(|(_, step)| step).collect();

        let inputs = plan.inputs_of(pass);
        let head_inputs = head.map(|head| (&head.primitive, head.operands.iter().map(|x| self.tensor(x)).collect()));
        let tensors: Vec<_> = inputs.iter().map(|&(operand, layout)| (self.tensor(operand), layout)).collect();
        let observer = Modes::read(|modes| modes.observer.clone());
        let observed: Vec<Tensor> = tensors.iter().filter(|_| observer.is_some()).map(|(x, _)| x.clone()).collect();
        members().for_each(|(_, instruction)| self.release_operands(instruction));

        let chain = self.chain(pass, head, &steps, tail);
        let stored: Vec<usize> =
            steps.iter().map(|step| step.results.start).filter(|&value| self.is_needed(value)).collect();
        let job = Job { chain, head: head_inputs, inputs: tensors, tail: tail.map(|tail| &tail.primitive) };
        let results = job.run(&plan.roles[pass[0]].1)?;

        if let Some(observer) = observer {
            let fused: Vec<_> = members().map(|(_, instruction)| instruction.call()).collect();
            let outputs: Vec<_> = results.steps.iter().chain(&results.tail).cloned().map(Tensor::wrap).collect();
            observer(&Event { call: fused[0], fused: &fused, inputs: &observed, outputs: &outputs, start });
        }
        stored.into_iter().zip(results.steps).for_each(|(value, storage)| self.store(value, storage));
        let of_head = head.into_iter().flat_map(|head| head.results.clone()).zip(results.head);
        let of_tail = tail.map(|tail| tail.results.start).zip(results.tail);
        of_head.chain(of_tail).for_each(|(value, storage)| self.store_checked(value, storage));
        Ok(())
    }

    /// Describes a pass to a back end.
    fn chain(
        &self,
        pass: &[usize],
        head: Option<&Instruction>,
        steps: &[&Instruction],
        tail: Option<&Instruction>,
    ) -> Chain {
        let plan = self.plan;
        let inputs = plan.inputs_of(pass);
        let step_of = |operand: &Operand| steps.iter().position(|step| step.results.start == operand.value);
        let describe = |instruction: &&Instruction| {
            let layout = plan.layout_of(instruction);
            let source = |operand| match inputs.iter().position(|&input| input == (operand, layout)) {
                Some(input) => Source::Input(input),
                None => step_of(operand).map_or(Source::Head, Source::Step),
            };
            Step {
                op: if let Primitive::Elementwise { op, .. } = instruction.primitive { Some(op) } else { None },
                sources: instruction.operands.iter().map(source).collect(),
                dtype: plan.program.values[instruction.results.start].dtype,
                layout: layout.clone(),
                destination: self.is_needed(instruction.results.start).then_some(Destination::New),
            }
        };
        let mut steps: Vec<Step> = steps.iter().map(describe).collect();
        let wide = plan.wide_of(pass);
        if head.is_some_and(|head| !self.is_needed(head.results.start))
            && let Some(last) = steps.iter_mut().rfind(|step| step.destination.is_some() && step.dtype == wide)
        {
            last.destination = Some(Destination::Head);
        }
        let reduction = tail.and_then(|tail| {
            let Primitive::Reduce { op, dims, .. } = tail.primitive else { return None };
            Some(Reduction { step: step_of(&tail.operands[0])?, view: tail.operands[0].layout.clone(), op, dims })
        });
        Chain { wide, steps, reduction }
    }
}
