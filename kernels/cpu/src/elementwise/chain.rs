//! Fused element-wise ops: the table's own loops, run one after another over a tile that stays in the first-level
//! cache.

use std::cell::RefCell;
use std::{ptr, slice};

use bytemuck::cast_slice_mut;
use tapegrad_core::ops::chain::{Chain, Destination, Head, Input, MOST_STEPS, Source, Step};
use tapegrad_core::ops::conv::ConvPart;

use super::MOST_OPERANDS;
use super::operand::{Operand, TILE};
use crate::combine::Number;
use crate::epilogue::Epilogue;
use crate::iterate::{narrower, widener};
use crate::matmul::tile::CACHE_LINE;
use crate::simd::prefetch_far;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Real, Result, conv, matmul, norm, reduce};

/// Runs a chain, as [`Backend::chain`](tapegrad_core::Backend::chain) says.
pub fn chain(chain: &Chain, head: Option<Head<'_, Buffer>>, inputs: &[Input<'_, Buffer>]) -> Result<Vec<Array>> {
    if chain.wide == DType::F64 { run::<f64>(chain, head, inputs) } else { run::<f32>(chain, head, inputs) }
}

fn run<W: Real + Number>(
    chain: &Chain,
    head: Option<Head<'_, Buffer>>,
    inputs: &[Input<'_, Buffer>],
) -> Result<Vec<Array>> {
    // A reduction that does not read in the order of memory needs its operand stored.
    let unfused = chain.reduction.as_ref().filter(|tail| !reduce::reads_in_order(&tail.view, tail.dims));
    let is_stored = |index: usize, step: &Step| {
        step.destination == Some(Destination::New) || unfused.is_some_and(|tail| tail.step == index)
    };
    let allocate = |(index, step): (usize, &Step)| {
        is_stored(index, step).then(|| Array::allocate(step.dtype, step.layout.clone(), false)).transpose()
    };
    let mut outputs = chain.steps.iter().enumerate().map(allocate).collect::<Result<Vec<_>>>()?;

    let pass = Pass::<W>::new(chain, inputs, &mut outputs)?;
    let mut results = Vec::new();
    let mut total = None;
    match (head, &chain.reduction) {
        (Some(head), _) => results = pass.run_after(head)?,
        (None, Some(tail)) if unfused.is_none() => {
            total = Some(reduce::of_values(tail.op, &tail.view, tail.dims, &pass)?)
        }
        (None, _) => threads::for_each(chain.numel().div_ceil(GRAIN), |piece| {
            pass.run(piece * GRAIN, GRAIN.min(chain.numel() - piece * GRAIN), None, &mut []);
        }),
    }
    drop(pass);
    if let Some(tail) = unfused {
        let operand = outputs[tail.step].as_ref().expect("it was stored");
        total = Some(reduce::reduce(tail.op, &operand.view(tail.view.clone()), tail.dims)?);
    }
    let wanted = outputs.into_iter().zip(&chain.steps).filter(|(_, step)| step.destination.is_some());
    results.extend(wanted.filter_map(|(output, _)| output).chain(total));
    Ok(results)
}

/// The registers that come before those of the steps: one for each operand that must be gathered, and one for the head.
const HEAD_REGISTER: usize = MOST_OPERANDS;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Register(#[allow(dead_code, reason = "it is read through pointers")] [f64; TILE]);

thread_local! {
    /// Room for one tile of each value that is live at once.
    static REGISTERS: RefCell<Vec<Register>> = const { RefCell::new(Vec::new()) };
}

/// A chain with its memory.
struct Pass<'a, W> {
    chain: &'a Chain,
    inputs: Vec<Operand<'a, W>>,
    /// For each step, the bytes of its new array.
    outputs: Vec<Option<Disjoint<'a, u8>>>,
    /// For each step, the register of its result.
    registers: Vec<usize>,
    prefetcher: Prefetcher,
}

impl<'a, W: Real> Pass<'a, W> {
    fn new(chain: &'a Chain, inputs: &[Input<'a, Buffer>], outputs: &'a mut [Option<Array>]) -> Result<Self> {
        let operand = |input: &Input<'a, _>| {
            Operand::new(input.operand.array().expect("the host has no constants"), input.read_as)
        };
        let inputs: Vec<_> = inputs.iter().map(operand).collect::<Result<_>>()?;
        let outputs: Vec<_> =
            outputs.iter_mut().map(|output| Some(Disjoint::new(output.as_mut()?.bytes_mut()))).collect();
        let prefetcher = Prefetcher::new(chain, &inputs, &outputs);
        Ok(Self { chain, inputs, outputs, registers: allot_registers(chain), prefetcher })
    }

    /// Runs the head, and the steps on its first result: within its tasks if it can, and otherwise afterwards.
    fn run_after(&self, head: Head<'_, Buffer>) -> Result<Vec<Array>> {
        let finish = |start: usize, bytes: &mut [u8]| {
            self.run(start, bytes.len() / size_of::<W>(), Some((W::DTYPE, bytes)), &mut []);
        };
        let mut epilogue: Epilogue<'_> = Some(&finish);
        let mut results = match head {
            Head::Matmul { factors, transposed, bias } if factors[0].dtype == W::DTYPE => {
                vec![matmul::matmul_then(factors, transposed, bias, &mut epilogue)?]
            }
            Head::Conv { conv, operands: [x, weight], bias }
                if conv.result == ConvPart::Output && x.dtype == W::DTYPE =>
            {
                vec![conv::conv_then(x, weight, bias, &conv.geometry, &conv.shape, &mut epilogue)?]
            }
            Head::Norm { norm, x, weight, bias } if x.dtype == W::DTYPE => {
                norm::forward_then(norm, x, weight, bias, &mut epilogue)?.into()
            }
            head => head.run(Cpu)?,
        };
        if epilogue.is_some() {
            let dtype = results[0].dtype;
            threads::for_chunks(results[0].bytes_mut(), GRAIN * dtype.size(), |piece, bytes| {
                self.run(piece * GRAIN, bytes.len() / dtype.size(), Some((dtype, bytes)), &mut []);
            });
        }
        Ok(results)
    }

    /// Computes `len` elements from position `start`, which no other task may have. `head` holds the head's there. If
    /// `reduced` is not empty, it gets those of the step that is reduced.
    fn run(&self, start: usize, len: usize, mut head: Option<(DType, &mut [u8])>, reduced: &mut [W]) {
        REGISTERS.with_borrow_mut(|registers| {
            let count = 1 + self.registers.iter().max().expect("a chain has a step");
            registers.resize(count.max(registers.len()), Register([0.0; TILE]));
            let mut done = 0;
            while done < len {
                let at = start + done;
                let tile = self.inputs.iter().fold(TILE.min(len - done), |tile, input| input.reach(at, tile));
                let head = head
                    .as_mut()
                    .map(|(dtype, bytes)| (*dtype, &mut bytes[done * dtype.size()..][..tile * dtype.size()]));
                let reduced = reduced.get_mut(done..done + tile);
                // SAFETY: the registers are this thread's, and the positions this task's.
                unsafe { self.run_tile(at, tile, registers.as_mut_ptr().cast(), head, reduced) };
                done += tile;
            }
        });
    }

    /// # Safety
    ///
    /// `registers` must have a tile's room for each register, and nothing else may use these positions of the outputs.
    #[inline]
    unsafe fn run_tile(
        &self,
        start: usize,
        len: usize,
        registers: *mut W,
        mut head: Option<(DType, &mut [u8])>,
        reduced: Option<&mut [W]>,
    ) {
        // SAFETY: the caller's promise. A register is given out again only when its last value is no longer read.
        let register = |index: usize| unsafe { slice::from_raw_parts_mut(registers.add(index * TILE), len) };
        if let Some((dtype, bytes)) = &head {
            widener::<W>(*dtype)(bytes, register(HEAD_REGISTER));
        }
        let mut results = [ptr::null::<W>(); MOST_STEPS];
        // SAFETY: a step's result has `len` elements, and stays as it is until its last reader has run.
        let result_at = |result: *const W| unsafe { slice::from_raw_parts(result, len) };
        for (index, step) in self.chain.steps.iter().enumerate() {
            self.prefetcher.fetch((start + TILE) * size_of::<W>(), index);
            let mut arguments = [&[][..]; MOST_OPERANDS];
            for (position, (argument, &source)) in arguments.iter_mut().zip(&step.sources).enumerate() {
                *argument = match source {
                    Source::Head => register(HEAD_REGISTER),
                    Source::Input(input) => self.inputs[input].read(start, len, register(position)),
                    Source::Step(earlier) => result_at(results[earlier]),
                };
            }
            let size = step.dtype.size();
            let stored = match (&self.outputs[index], step.destination) {
                // SAFETY: the caller's promise.
                (Some(output), _) => Some(unsafe { output.slice(start * size, len * size) }),
                (None, Some(Destination::Head)) => head.take().map(|(_, bytes)| bytes),
                (None, _) => None,
            };
            let arguments = &arguments[..step.sources.len()];
            results[index] = match stored {
                Some(bytes) if step.dtype == W::DTYPE => compute(step, arguments, cast_slice_mut(bytes)).as_ptr(),
                _ => {
                    let result = compute(step, arguments, register(self.registers[index]));
                    if step.dtype != W::DTYPE {
                        round(
                            result,
                            step.dtype,
                            stored.unwrap_or_else(|| &mut cast_slice_mut(register(0))[..len * size]),
                        );
                    }
                    result.as_ptr()
                }
            };
        }
        if let Some((reduced, tail)) = reduced.zip(self.chain.reduction.as_ref()) {
            reduced.copy_from_slice(result_at(results[tail.step]));
        }
    }
}

/// Prefetches the next tile of each array, a share at each step. The processor does not fetch ahead while the steps run
/// in the cache, so without this the memory would rest for most of a long chain.
struct Prefetcher {
    /// The addresses of the arrays.
    arrays: Vec<usize>,
    lines_per_step: usize,
}

impl Prefetcher {
    fn new<W: Real>(chain: &Chain, inputs: &[Operand<'_, W>], outputs: &[Option<Disjoint<'_, u8>>]) -> Self {
        /// Shorter arrays are mostly in a cache already.
        const FEWEST_ELEMENTS: usize = 1 << 20;

        let inputs = inputs.iter().filter_map(|input| match input {
            Operand::Adjacent(values) => Some(values.as_ptr().addr()),
            _ => None,
        });
        let outputs = outputs.iter().zip(&chain.steps).filter(|(_, step)| step.dtype == W::DTYPE);
        let outputs = outputs.filter_map(|(output, _)| Some(output.as_ref()?.as_ptr().addr()));
        let arrays = inputs.chain(outputs).filter(|_| chain.numel() >= FEWEST_ELEMENTS).collect();
        Self { arrays, lines_per_step: (TILE * size_of::<W>() / CACHE_LINE).div_ceil(chain.steps.len()) }
    }

    /// Asks for one step's share of the tile that starts at a byte `offset`.
    #[inline(always)]
    fn fetch(&self, offset: usize, step: usize) {
        for array in &self.arrays {
            let first = ptr::without_provenance::<u8>(array + offset + step * self.lines_per_step * CACHE_LINE);
            (0..self.lines_per_step).for_each(|line| prefetch_far(first.wrapping_add(line * CACHE_LINE)));
        }
    }
}

impl<W: Real> reduce::Values<W> for Pass<'_, W> {
    fn reach(&self, _start: usize, len: usize) -> usize {
        len
    }

    fn read<'t>(&'t self, start: usize, tile: &'t mut [W]) -> &'t [W] {
        self.run(start, tile.len(), None, tile);
        tile
    }
}

#[inline]
fn compute<'a, W: Real>(step: &Step, arguments: &[&[W]], result: &'a mut [W]) -> &'a mut [W] {
    match step.op {
        Some(op) => super::Scalar::apply(op, arguments, result),
        None => result.copy_from_slice(arguments[0]),
    }
    result
}

/// Writes `values` to `bytes` as `dtype`, and leaves them as that holds them.
fn round<W: Real>(values: &mut [W], dtype: DType, bytes: &mut [u8]) {
    narrower::<W>(dtype)(values, bytes);
    if dtype != DType::Bool {
        widener::<W>(dtype)(bytes, values);
    }
}

/// Gives each step the first register that holds nothing which it or a later step reads.
fn allot_registers(chain: &Chain) -> Vec<usize> {
    let mut registers: Vec<usize> = Vec::with_capacity(chain.steps.len());
    for index in 0..chain.steps.len() {
        let is_live = |earlier: usize| {
            chain.reduction.as_ref().is_some_and(|tail| tail.step == earlier)
                || chain.steps[index..].iter().any(|step| step.sources.contains(&Source::Step(earlier)))
        };
        let is_free = |register: &usize| (0..index).all(|earlier| registers[earlier] != *register || !is_live(earlier));
        registers.push((HEAD_REGISTER + 1..).find(is_free).expect("the range has no end"));
    }
    registers
}
