//! Batches of sequences that differ in length.

use super::join::tensor_list;
use crate::args::OptionalTensor;
use crate::ops::elementwise::promotion::result_type;
use crate::{AsTensor, DType, Ints, Result, Scalar, Setting, Tensor, ensure, options};

/// Which end of a short sequence [`Tensor::pad_sequence_with`] fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PaddingSide {
    /// Its start.
    Left,
    /// Its end.
    Right,
}

options! {
    /// The options of [`Tensor::pad_sequence_with`].
    PadSequenceOptions {
        /// Whether the result is `[N, T, ..]`, and not `[T, N, ..]`.
        batch_first: bool = false,
        /// What fills the short sequences.
        padding_value: Scalar = 0,
        /// Where it goes.
        padding_side: PaddingSide = PaddingSide::Right,
    }
}

/// # Padding sequences
impl Tensor {
    /// Stacks `N` sequences `[length, ..]` as `[T, N, ..]`, with zeros after those that are shorter than the longest.
    ///
    /// ```
    /// # use tapegrad_tensor::*;
    /// let sequences = [Tensor::new([1, 2])?, Tensor::new([3])?];
    /// assert_eq!(Tensor::pad_sequence(&sequences)?.to_vec::<i32>()?, [1, 3, 2, 0]);
    /// let rows = Tensor::pad_sequence_with(&sequences, |o| o.batch_first(true).padding_side(PaddingSide::Left))?;
    /// assert_eq!(rows.to_vec::<i32>()?, [1, 2, 0, 3]);
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    pub fn pad_sequence(sequences: impl IntoIterator<Item = impl AsTensor>) -> Result<Tensor> {
        Self::pad_sequence_with(sequences, |o| o)
    }

    /// [`pad_sequence`](Self::pad_sequence) with the batch first, with another value, or at the start.
    #[track_caller]
    pub fn pad_sequence_with(
        sequences: impl IntoIterator<Item = impl AsTensor>,
        options: impl FnOnce(PadSequenceOptions) -> PadSequenceOptions,
    ) -> Result<Tensor> {
        pad_sequence(&tensor_list("pad_sequence", sequences)?, options(Default::default()))
    }
}

#[track_caller]
fn pad_sequence(sequences: &[Tensor], options: PadSequenceOptions) -> Result<Tensor> {
    let op = "pad_sequence";
    let first = sequences[0].shape();
    let dtype = result_type(sequences);
    let mut longest = 0;
    for (index, shape) in sequences.iter().map(Tensor::shape).enumerate() {
        ensure!(!shape.is_empty(), Shape, op, "sequence {index} has no dimensions");
        ensure!(shape[1..] == first[1..], Shape, op, "sequence {index} is {shape:?}, but the first is {first:?}");
        longest = longest.max(shape[0]);
    }
    let mut padded = Vec::new();
    for sequence in sequences {
        let mut sides = vec![0; 2 * first.len()];
        sides[2 * first.len() - 1 - usize::from(options.padding_side == PaddingSide::Left)] =
            longest - sequence.shape()[0];
        padded.push(sequence.to(dtype)?.pad_with(sides, |o| o.value(options.padding_value))?);
    }
    Tensor::stack(padded, usize::from(!options.batch_first))
}

/// What the `lengths` of a recurrent network become: any [`Ints`], or a tensor of integers.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Lengths(OptionalTensor);

impl<T: Ints> Setting<Lengths> for T {
    fn into_setting(self) -> Lengths {
        Lengths(Tensor::from_slice(&self.to_list(), -1).into())
    }
}

impl Setting<Lengths> for Tensor {
    fn into_setting(self) -> Lengths {
        Lengths(Ok(self).into())
    }
}

impl Setting<Lengths> for &Tensor {
    fn into_setting(self) -> Lengths {
        self.clone().into_setting()
    }
}

impl Lengths {
    /// The lengths, if any were given, of the sequences in `x: [T, N, ..]`: `[N]` in i64, on its device.
    #[track_caller]
    pub fn of(&self, op: &'static str, x: &Tensor) -> Result<Option<Tensor>> {
        let (Some(lengths), &[steps, batch, ..]) = (self.0.get()?, x.shape()) else { return Ok(None) };
        ensure!(lengths.is_integer(), DType, op, "the lengths must be integers, but are {}", lengths.dtype());
        if lengths.device().is_meta() {
            ensure!(lengths.numel() == batch, Argument, op, "expected {batch} lengths, not {}", lengths.numel());
        } else {
            let values = lengths.to_vec::<i64>()?;
            let fits = values.len() == batch && values.iter().all(|length| (1..=steps as i64).contains(length));
            ensure!(fits, Argument, op, "expected {batch} lengths from 1 to {steps}, but they are {values:?}");
        }
        lengths.reshape(batch)?.to((x.device(), DType::I64)).map(Some)
    }
}
