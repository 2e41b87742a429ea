//! The collectives, as messages between pairs of ranks.
//!
//! A broadcast goes down a binomial tree. The others send each byte once, straight to the rank that needs it, which is
//! the least traffic possible. An all-reduce is a reduce-scatter and then an all-gather, so all ranks get the same
//! bits.

use std::ops::Range;

use tapegrad_tensor::seam::core::Element;
use tapegrad_tensor::seam::core::ops::collective::Collective;
use tapegrad_tensor::seam::core::ops::reduce::Op;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{DType, Result};

use super::Link;

/// One vector's part in a collective. It has all its memory beforehand, so nothing can fail once the ranks have met.
pub(in crate::distributed) struct Transfer {
    /// An all-reduce works within this, and has no output.
    pub(in crate::distributed) input: Array,
    output: Array,
    /// Room for one rank's terms of a reduction.
    terms: Array,
}

impl Transfer {
    pub(in crate::distributed) fn new(collective: Collective, mut input: Array, ranks: usize) -> Result<Self> {
        input = input.contiguous()?;
        let len = input.numel();
        let [output_len, terms_len] = match collective {
            Collective::AllReduce(_) => {
                input.make_writable()?;
                [0, len.div_ceil(ranks)]
            }
            // The first terms arrive in the output itself.
            Collective::ReduceScatter(_) if ranks > 2 => [collective.output_len(len, ranks), len.div_ceil(ranks)],
            _ => [collective.output_len(len, ranks), 0],
        };
        let output = Array::empty(input.dtype, &[output_len])?;
        Ok(Self { output, terms: Array::empty(input.dtype, &[terms_len])?, input })
    }

    /// What `collective` has given, once it has run.
    pub(in crate::distributed) fn into_result(self, collective: Collective) -> Array {
        if matches!(collective, Collective::AllReduce(_)) { self.input } else { self.output }
    }
}

/// The ranks of a collective, and this one's position among them.
#[derive(Clone, Copy)]
struct Group<'a> {
    members: &'a [usize],
    own: usize,
}

impl Group<'_> {
    /// The elements of a vector that fall to the member at `position`.
    fn part(self, position: usize, len: usize) -> Range<usize> {
        let size = len.div_ceil(self.members.len());
        len.min(position * size)..len.min((position + 1) * size)
    }

    /// The same as bytes of `vector`.
    fn bytes(self, position: usize, vector: &Array) -> Range<usize> {
        let part = self.part(position, vector.numel());
        part.start * vector.dtype.size()..part.end * vector.dtype.size()
    }

    /// The parts of `vector`, each with its member.
    fn parts_mut(self, vector: &mut Array) -> Vec<(usize, &mut [u8])> {
        let lengths = Vec::from_iter((0..self.members.len()).map(|position| self.bytes(position, vector).len()));
        let mut rest = vector.bytes_mut();
        let cut = |(&rank, len)| (rank, rest.split_off_mut(..len).expect("the parts make up the vector"));
        self.members.iter().zip(lengths).map(cut).collect()
    }

    /// The position that lies `distance` after `position`, in a ring.
    fn after(self, position: usize, distance: usize) -> usize {
        (position + distance) % self.members.len()
    }
}

impl Link<'_> {
    /// Runs a collective on each vector, among two or more `members` that have just met for it.
    pub(in crate::distributed) fn run(
        &mut self,
        members: &[usize],
        collective: Collective,
        transfers: &mut [Transfer],
    ) {
        let own = members.iter().position(|&rank| rank == self.rank).expect("a rank is a member of its own groups");
        let group = Group { members, own };
        match collective {
            Collective::Broadcast(root) => transfers.iter_mut().for_each(|each| self.broadcast(group, root, each)),
            Collective::AllGather => self.swap_parts(group, transfers, |input, _| input.bytes()),
            Collective::AllToAll => {
                self.swap_parts(group, transfers, |input, position| &input.bytes()[group.bytes(position, input)]);
            }
            Collective::ReduceScatter(op) => self.reduce(group, op, transfers, false),
            Collective::AllReduce(op) => {
                self.reduce(group, op, transfers, true);
                self.share_parts(group, transfers);
            }
        }
    }

    /// In each round, the ranks that have the vector pass it on to as many more.
    fn broadcast(&mut self, group: Group<'_>, root: usize, Transfer { input, output, .. }: &mut Transfer) {
        let count = group.members.len();
        let depth = (group.own + count - root) % count;
        let rank_at = |depth: usize| group.members[group.after(root, depth)];
        match depth.checked_ilog2() {
            None => output.bytes_mut().copy_from_slice(input.bytes()),
            Some(round) => self.exchange([], [(rank_at(depth - (1 << round)), output.bytes_mut())]),
        }
        let first_reach = (depth + 1).next_power_of_two();
        let reaches = std::iter::successors(Some(first_reach), |reach| Some(2 * reach));
        for child in reaches.map(|reach| depth + reach).take_while(|&child| child < count) {
            self.exchange([(rank_at(child), output.bytes())], []);
        }
    }

    /// Fills each output's parts with what their members give: `offer` of their input and of this one's position.
    fn swap_parts(&mut self, group: Group<'_>, transfers: &mut [Transfer], offer: impl Fn(&Array, usize) -> &[u8]) {
        let mut sends = Vec::new();
        let mut receives = Vec::new();
        for Transfer { input, output, .. } in transfers {
            for (position, (rank, part)) in group.parts_mut(output).into_iter().enumerate() {
                if position == group.own {
                    part.copy_from_slice(offer(input, position));
                } else {
                    sends.push((rank, offer(input, position)));
                    receives.push((rank, part));
                }
            }
        }
        self.exchange(sends, receives);
    }

    /// Completes inputs of which each member has reduced only its own part.
    fn share_parts(&mut self, group: Group<'_>, transfers: &mut [Transfer]) {
        let mut sends = Vec::new();
        let mut receives = Vec::new();
        for transfer in transfers {
            let mut parts = group.parts_mut(&mut transfer.input);
            let own = &*parts.remove(group.own).1;
            sends.extend(parts.iter().map(|&(rank, _)| (rank, own)));
            receives.append(&mut parts);
        }
        self.exchange(sends, receives);
    }

    /// Combines this member's part of all inputs, taking one other member's terms in each round. The result is the
    /// output, or `in_place` its own part of the input.
    fn reduce(&mut self, group: Group<'_>, op: Op, transfers: &mut [Transfer], in_place: bool) {
        let count = group.members.len();
        for round in 1..count {
            let to = group.after(group.own, round);
            let from = group.members[group.after(group.own, count - round)];
            let mut sends = Vec::new();
            let mut receives = Vec::new();
            for Transfer { input, output, terms } in &mut *transfers {
                let own = group.bytes(group.own, input);
                let room = match round {
                    1 if !in_place => output.bytes_mut(),
                    _ => &mut terms.bytes_mut()[..own.len()],
                };
                sends.push((group.members[to], &input.bytes()[group.bytes(to, input)]));
                receives.push((from, room));
            }
            self.exchange(sends, receives);

            for Transfer { input, output, terms } in &mut *transfers {
                let own = group.part(group.own, input.numel());
                match round {
                    _ if in_place => combine(op, input, own, terms, 0),
                    1 => combine(op, output, 0..own.len(), input, own.start),
                    _ => combine(op, output, 0..own.len(), terms, 0),
                }
            }
        }
    }
}

/// Combines some elements of `output` with the `terms` from `first` on. It leaves the thread pool to the arithmetic
/// that runs meanwhile.
fn combine(op: Op, output: &mut Array, totals: Range<usize>, terms: &Array, first: usize) {
    fn apply<T: Element + PartialOrd>(
        op: Op,
        totals: &mut [T],
        terms: &[T],
        add: impl Fn(T, T) -> T,
        multiply: impl Fn(T, T) -> T,
    ) {
        let pairs = totals.iter_mut().zip(terms);
        match op {
            Op::Sum => pairs.for_each(|(total, &term)| *total = add(*total, term)),
            Op::Prod => pairs.for_each(|(total, &term)| *total = multiply(*total, term)),
            Op::Max => pairs.filter(|(total, term)| **term > **total).for_each(|(total, &term)| *total = term),
            Op::Min => pairs.filter(|(total, term)| **term < **total).for_each(|(total, &term)| *total = term),
        }
    }
    macro_rules! in_type {
        ($type:ty, $add:expr, $multiply:expr) => {
            apply::<$type>(op, &mut output.data_mut()[totals], &terms.data()[first..], $add, $multiply)
        };
    }
    match output.dtype {
        _ if totals.is_empty() => {}
        DType::F32 => in_type!(f32, |a, b| a + b, |a, b| a * b),
        DType::F64 => in_type!(f64, |a, b| a + b, |a, b| a * b),
        DType::I64 => in_type!(i64, i64::wrapping_add, i64::wrapping_mul),
        other => unreachable!("{other} is widened before it is reduced"),
    }
}
