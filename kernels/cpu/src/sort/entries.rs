//! Putting the elements of one lane in order, once each is packed into an integer.

use bytemuck::Pod;

use crate::simd::dispatch;
use crate::threads::{self, Disjoint, GRAIN};
use crate::{Buffer, Result};

/// The fewest entries that repay a task.
const FEWEST_PER_TASK: usize = 2 * GRAIN;
/// More parts than this balance the threads no better, and each costs a partition or a table of counts.
const MOST_PARTS: usize = 64;
/// Each pass of a radix sort clears and sums a count for every digit, which a shorter lane does not repay.
const SHORTEST_RADIX_SORT: usize = 2 * DIGITS;

/// A key in the high half and a position in the low one, so that equal keys keep their order in any sort.
pub(super) trait Entry: Pod + Ord + Send {
    fn position(self) -> i64;

    /// Sorts entries that are in the order of their positions.
    fn sort_lane(entries: &mut [Self]) -> Result<()> {
        sort(entries);
        Ok(())
    }
}

impl Entry for u128 {
    fn position(self) -> i64 {
        self as i64
    }
}

impl Entry for u64 {
    fn position(self) -> i64 {
        (self as u32).into()
    }

    fn sort_lane(entries: &mut [Self]) -> Result<()> {
        if entries.len() >= SHORTEST_RADIX_SORT {
            return radix_sort(entries);
        }
        sort(entries);
        Ok(())
    }
}

/// Fills `least` with the least entries of a `lane`, in their order. Each entry is compared with all that are kept,
/// which takes no branch on the data.
#[inline(always)]
pub(super) fn insert_all<T: Copy, E: Entry>(least: &mut [E], lane: &[T], pack: impl Fn(T, usize) -> E) {
    for (at, &value) in lane.iter().enumerate() {
        let mut entry = pack(value, at);
        for kept in least.iter_mut().take(at) {
            (*kept, entry) = (entry.min(*kept), entry.max(*kept));
        }
        if let Some(free) = least.get_mut(at) {
            *free = entry;
        }
    }
}

/// Puts the `count` least entries of a `lane`, which is as long as `buffer`, at the start of that: in their order if
/// that is all of them, and otherwise in any. `pack` makes an entry of a value and its position.
#[inline(always)]
pub(super) fn keep_least<T: Copy, E: Entry>(buffer: &mut [E], count: usize, lane: &[T], pack: impl Fn(T, usize) -> E) {
    /// Few are wanted if the lane is this many times as long.
    const FEW_RATIO: usize = 16;
    /// The values that are passed over at once, if none is a candidate. The test has no branches, and so is vectorised.
    const BLOCK: usize = 32;

    // Where few are wanted, most can be passed over for being greater than that many earlier ones.
    let most = if count < lane.len() / FEW_RATIO { lane.len().min(2 * count + BLOCK) } else { lane.len() };
    buffer[..most].iter_mut().zip(lane).enumerate().for_each(|(at, (to, &value))| *to = pack(value, at));
    let mut kept = most;
    let mut blocks = (most..).step_by(BLOCK).zip(lane[most..].chunks(BLOCK));
    while kept > count {
        let bound = *buffer[..kept].select_nth_unstable(count - 1).1;
        kept = count;
        while kept <= 2 * count
            && let Some((first, block)) = next_candidates(&mut blocks, &pack, bound)
        {
            for (at, &value) in (first..).zip(block) {
                buffer[kept] = pack(value, at);
                kept += usize::from(buffer[kept] < bound);
            }
        }
    }
}

/// The next of some `blocks`, each with its position, that may have an entry below `bound`.
#[inline(never)]
fn next_candidates<'a, T: Copy + 'a, E: Entry>(
    blocks: &mut impl Iterator<Item = (usize, &'a [T])>,
    pack: impl Fn(T, usize) -> E,
    bound: E,
) -> Option<(usize, &'a [T])> {
    // No vector compares wider entries, so nothing would be gained by looking at them twice.
    if size_of::<E>() > size_of::<u64>() {
        return blocks.next();
    }
    dispatch!(_S => {
        for (first, block) in blocks {
            if block.iter().fold(false, |any, &value| any | (pack(value, first) < bound)) {
                return Some((first, block));
            }
        }
        None
    })
}

/// Sorts a long slice on all threads, if they are free: it is halved at its median until the parts are short.
pub(super) fn sort<E: Entry>(entries: &mut [E]) {
    let mut size = entries.len();
    while size > FEWEST_PER_TASK.max(entries.len() / MOST_PARTS) {
        size = size.div_ceil(2);
    }
    let mut whole = size * entries.len().div_ceil(size.max(1)).next_power_of_two();
    while whole > size {
        threads::for_chunks(entries, whole, |_, part| {
            if part.len() > whole / 2 {
                part.select_nth_unstable(whole / 2);
            }
        });
        whole /= 2;
    }
    threads::for_chunks(entries, size, |_, part| part.sort_unstable());
}

/// The values of one digit of a key.
const DIGITS: usize = 1 << 8;

/// A radix sort of the keys, from the lowest byte up. Each pass is stable, so the positions need none.
fn radix_sort(entries: &mut [u64]) -> Result<()> {
    let mut spare = Buffer::scratch::<u64>(entries.len())?;
    let mut from = entries;
    let mut to = spare.as_mut_slice::<u64>();
    let mut is_in_entries = true;
    // A byte that is the same in all keys needs no pass.
    let varying = from.iter().fold(0, |bits, entry| bits | entry ^ from[0]);
    let size = FEWEST_PER_TASK.max(from.len().div_ceil(MOST_PARTS));
    let mut offsets = vec![[0u32; DIGITS]; from.len().div_ceil(size)];
    for shift in (32..64).step_by(8).filter(|shift| (varying >> shift) as u8 != 0) {
        let digit = |entry: u64| usize::from((entry >> shift) as u8);
        let part = |index: usize| &from[index * size..from.len().min((index + 1) * size)];
        threads::for_chunks(&mut offsets, 1, |index, counts| {
            counts[0] = [0; DIGITS];
            part(index).iter().for_each(|&entry| counts[0][digit(entry)] += 1);
        });
        let mut next = 0;
        for digit in 0..DIGITS {
            offsets.iter_mut().for_each(|counts| next += std::mem::replace(&mut counts[digit], next));
        }
        let target = Disjoint::new(to);
        threads::for_each(offsets.len(), |index| {
            let mut offsets = offsets[index];
            for &entry in part(index) {
                // SAFETY: each part has its own offsets for each digit, as many as it counted.
                unsafe { target.slice(offsets[digit(entry)] as usize, 1)[0] = entry };
                offsets[digit(entry)] += 1;
            }
        });
        std::mem::swap(&mut from, &mut to);
        is_in_entries = !is_in_entries;
    }
    if !is_in_entries {
        to.copy_from_slice(from);
    }
    Ok(())
}
