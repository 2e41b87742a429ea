//! Putting the elements of one lane in order, once each is packed into an integer.

use bytemuck::Pod;

use crate::threads::{self, Disjoint, GRAIN};
use crate::{Buffer, Result};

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
        if entries.len() >= 2 * DIGITS {
            return by_digits(entries);
        }
        sort(entries);
        Ok(())
    }
}

/// Puts the `count` least of `all`, which are as many as `room` holds, at its start: in their order
/// if that is all of them, and otherwise in any.
#[inline(always)]
pub(super) fn keep_least<E: Entry>(room: &mut [E], count: usize, mut all: impl Iterator<Item = E>) {
    // Where few are wanted, most can be passed over for being greater than that many earlier ones.
    let most = if count < room.len() / 16 { room.len().min(2 * count + 16) } else { room.len() };
    room[..most].iter_mut().zip(&mut all).for_each(|(to, entry)| *to = entry);
    let mut kept = most;
    while kept > count {
        let bound = *room[..kept].select_nth_unstable(count - 1).1;
        let better = all.by_ref().filter(|&entry| entry < bound);
        kept = count + room[count..most].iter_mut().zip(better).map(|(to, entry)| *to = entry).count();
    }
}

/// Sorts a long slice on all threads, if they are free: it is halved at its median until the parts are short.
pub(super) fn sort<E: Entry>(entries: &mut [E]) {
    let mut size = entries.len();
    while size > (2 * GRAIN).max(entries.len() / 64) {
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
fn by_digits(entries: &mut [u64]) -> Result<()> {
    let mut spare = Buffer::scratch::<u64>(entries.len())?;
    let (mut from, mut to, mut is_home) = (entries, spare.as_mut_slice::<u64>(), true);
    let varying = from.iter().fold(0, |bits, entry| bits | entry ^ from[0]);
    let size = (2 * GRAIN).max(from.len().div_ceil(64));
    let mut places = vec![[0u32; DIGITS]; from.len().div_ceil(size)];
    for shift in (32..64).step_by(8).filter(|shift| (varying >> shift) as u8 != 0) {
        let digit = |entry: u64| usize::from((entry >> shift) as u8);
        let part = |index: usize| &from[index * size..from.len().min((index + 1) * size)];
        threads::for_chunks(&mut places, 1, |index, counts| {
            counts[0] = [0; DIGITS];
            part(index).iter().for_each(|&entry| counts[0][digit(entry)] += 1);
        });
        let mut next = 0;
        for digit in 0..DIGITS {
            places.iter_mut().for_each(|counts| next += std::mem::replace(&mut counts[digit], next));
        }
        let target = Disjoint::new(to);
        threads::for_each(places.len(), |index| {
            let mut places = places[index];
            for &entry in part(index) {
                // SAFETY: each part has its own places for each digit, as many as it counted.
                unsafe { target.slice(places[digit(entry)] as usize, 1)[0] = entry };
                places[digit(entry)] += 1;
            }
        });
        (from, to, is_home) = (to, from, !is_home);
    }
    if !is_home {
        to.copy_from_slice(from);
    }
    Ok(())
}
