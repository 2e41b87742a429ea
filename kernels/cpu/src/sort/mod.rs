//! Sorting, selection and binary search, all of which answer with `i64` positions.
//!
//! Values are compared through integer keys, in whose order NaN follows infinity and the two zeros are equal.
//! Complex numbers have no order. A sort packs each key with its position into one integer, and sorts those.

mod entries;

use std::ops::Range;

use self::entries::{Entry, insert_all, keep_least};
use crate::reduce::reduce;
use crate::threads::{self, GRAIN};
use crate::{Array, Buffer, Cpu, DType, Element, Result, lanes};
use tapegrad_core::ops::reduce::Op;
use tapegrad_core::ops::sort::SortKernels;

impl SortKernels<Buffer> for Cpu {
    /// Only the chosen ranks are sorted, so a lane of `n` costs `O(n + k log k)` for `k` of them.
    fn argsort(self, x: &Array, dim: usize, descending: bool, ranks: Range<usize>) -> Result<Array> {
        let flip = if descending { u64::MAX } else { 0 };
        let pack = |key: u64, position| u128::from(key ^ flip) << 64 | position as u128;
        match x.dtype {
            DType::F16 | DType::BF16 | DType::F32 if u32::try_from(x.shape()[dim]).is_ok() => {
                let pack = |value, position| (u64::from(f32_key(value)) ^ flip) << 32 | position as u64;
                select(x, dim, ranks, pack)
            }
            dtype if dtype.is_inexact() => select(x, dim, ranks, |value, at| pack(f64_key(value), at)),
            _ => match narrow_range(x)?.filter(|_| u32::try_from(x.shape()[dim]).is_ok()) {
                Some(least) => {
                    let pack = |value: i64, position| ((value - least) as u64 ^ flip) << 32 | position as u64;
                    select(x, dim, ranks, pack)
                }
                None => select(x, dim, ranks, |value, at| pack(integer_key(value), at)),
            },
        }
    }

    fn searchsorted(self, sorted: &Array, values: &Array, right: bool) -> Result<Array> {
        let sorted = sorted.contiguous()?;
        let values = values.contiguous()?;
        match sorted.dtype {
            DType::F16 | DType::BF16 | DType::F32 => search(&sorted, &values, right, f32_key),
            dtype if dtype.is_inexact() => search(&sorted, &values, right, f64_key),
            _ => search(&sorted, &values, right, integer_key),
        }
    }
}

/// The least of some integers, if all are less than 2³² above it.
fn narrow_range(x: &Array) -> Result<Option<i64>> {
    let extreme = |op| reduce(op, x, u64::MAX)?.to_vec::<i64>();
    let least = extreme(Op::Min)?[0];
    let most = extreme(Op::Max)?[0];
    Ok((most.abs_diff(least) <= u32::MAX.into()).then_some(least))
}

fn select<T: Element, E: Entry>(
    x: &Array,
    dim: usize,
    ranks: Range<usize>,
    pack: impl Fn(T, usize) -> E + Sync,
) -> Result<Array> {
    /// Up to so many comparisons without branches take less time than the mispredicted ones of a quicksort.
    const MOST_INSERTION_STEPS: usize = 256;
    /// In a longer lane, most values can be passed over a block at a time.
    const LONGEST_INSERTED: usize = 32;

    let len = x.shape()[dim];
    lanes::map::<T, i64>(x, dim, ranks.len(), |lanes, results| {
        let mut scratch = Buffer::scratch::<E>(len)?;
        let entries = scratch.as_mut_slice::<E>();
        for (lane, results) in lanes.chunks(len).zip(results.chunks_mut(ranks.len())) {
            if len <= LONGEST_INSERTED && len * ranks.end <= MOST_INSERTION_STEPS {
                insert_all(&mut entries[..ranks.end], lane, &pack);
            } else {
                keep_least(entries, ranks.end, lane, &pack);
                sort_ranks(entries, ranks.clone())?;
            }
            results.iter_mut().zip(&entries[ranks.clone()]).for_each(|(result, entry)| *result = entry.position());
        }
        Ok(())
    })
}

/// Puts the entries of some `ranks` in their places, given that none of a higher rank lies before their end.
fn sort_ranks<E: Entry>(entries: &mut [E], ranks: Range<usize>) -> Result<()> {
    if ranks.len() == entries.len() {
        return E::sort_lane(entries);
    }
    if ranks.start > 0 {
        entries[..ranks.end].select_nth_unstable(ranks.start);
    }
    entries::sort(&mut entries[ranks]);
    Ok(())
}

fn integer_key(value: i64) -> u64 {
    (value ^ i64::MIN) as u64
}

macro_rules! float_key {
    ($name:ident: $float:ty => $key:ty) => {
        fn $name(value: $float) -> $key {
            // Adding zero turns -0 into +0.
            let bits = (value + 0.0).to_bits();
            let sign = !(<$key>::MAX >> 1);
            let key = if bits & sign == 0 { bits | sign } else { !bits };
            if value.is_nan() { <$key>::MAX } else { key }
        }
    };
}

float_key!(f32_key: f32 => u32);
float_key!(f64_key: f64 => u64);

fn search<T: Element, K: Ord>(
    sorted: &Array,
    values: &Array,
    right: bool,
    key: impl Fn(T) -> K + Sync,
) -> Result<Array> {
    /// A binary search takes several steps, so fewer elements than usual repay a task.
    const PER_TASK: usize = GRAIN / 8;

    let last = sorted.layout.rank() - 1;
    let len = sorted.shape()[last];
    let per_row = values.shape()[last];
    let sorted = sorted.cast(T::DTYPE)?;
    let values = values.cast(T::DTYPE)?;
    let mut out = Array::empty(DType::I64, values.shape())?;
    let rows = sorted.data::<T>();
    threads::for_chunks(&mut out.data_mut::<i64>()[..values.numel()], PER_TASK, |task, results| {
        for ((at, result), &value) in (task * PER_TASK..).zip(results).zip(&values.data::<T>()[task * PER_TASK..]) {
            let row = &rows[at / per_row * len..][..len];
            let value = key(value);
            *result = row.partition_point(|&x| if right { key(x) <= value } else { key(x) < value }) as i64;
        }
    });
    Ok(out)
}
