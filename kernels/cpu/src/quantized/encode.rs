//! Values to blocks: choose each group's scale and offset, store them, and round the values to what was stored.

use half::f16;

use super::decode::{Groups, HALVES};
use crate::simd::portable::Portable;
use crate::{Error, Result};
use tapegrad_core::ops::quantized::{Block, Integers, MOST_GROUPS, MOST_VALUES, Plane, Scales};

/// Fills a zeroed block with the nearest that it can hold to `values`.
pub(super) fn encode(format: &Block, values: &[f32], block: &mut [u8]) -> Result<()> {
    let range = format.levels.range();
    let mut wanted = Groups::default();
    for (index, group) in values.chunks(format.group).enumerate() {
        Grid { scale: wanted.scales[index], offset: wanted.offsets[index], .. } = Grid::fit(format, group);
    }
    write_groups(format.scales, &wanted, block);

    let stored = Groups::read::<Portable>(format.scales, &HALVES, block);
    if !values.iter().chain(&stored.scales).chain(&stored.offsets).all(|value| value.is_finite()) {
        let value = values.iter().copied().find(|value| value.is_nan()).unwrap_or_else(|| extreme(values));
        return Err(Error::Numerical(format!("the value {value:e} is outside the format's range")));
    }
    let levels = &mut [0; MOST_VALUES][..format.len];
    for (index, (levels, group)) in levels.chunks_mut(format.group).zip(values.chunks(format.group)).enumerate() {
        let grid = Grid { scale: stored.scales[index], offset: stored.offsets[index], range };
        levels.iter_mut().zip(group).for_each(|(level, &value)| *level = grid.level(value) as i8);
    }
    format.levels.write(levels, block);

    let sum = |levels: &[i8]| levels.iter().map(|&level| i16::from(level)).sum::<i16>();
    match format.scales {
        Scales::HalfAndSum => _ = write_half(stored.scales[0] * f32::from(sum(levels)), &mut block[2..]),
        Scales::SingleAndSums => {
            let sums = block[format.levels.low.at + format.len..].chunks_mut(2);
            sums.zip(levels.chunks(16)).for_each(|(out, levels)| out.copy_from_slice(&sum(levels).to_le_bytes()));
        }
        _ => {}
    }
    Ok(())
}

/// The values `scale * level + offset`, for the whole levels in `range`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    offset: f32,
    range: [f32; 2],
}

impl Grid {
    /// A lone group spans its values, as in GGML. One among many also tries slightly wider and narrower grids.
    fn fit(format: &Block, values: &[f32]) -> Self {
        let range = format.levels.range();
        let (offset, span, steps) = if format.has_offsets() {
            // The K formats cannot store a positive offset.
            let least = values.iter().fold(if format.group < format.len { 0.0 } else { f32::MAX }, |a, &b| a.min(b));
            (least, values.iter().fold(least, |a, &b| a.max(b)) - least, range[1])
        } else if range[0] == -range[1] {
            (0.0, extreme(values).abs(), range[1])
        } else {
            // The negative side has one more level, so the largest magnitude goes there.
            (0.0, extreme(values), range[0])
        };
        let spanning = Self { scale: span / steps, offset, range };
        if format.group == format.len {
            return spanning;
        }
        let trial = |k: i8| Self { scale: span / (steps + 0.2 * f32::from(k)), ..spanning };
        let refined = (-4..=4).filter_map(|k| trial(k).refine(values, format.has_offsets()));
        refined.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(spanning, |(grid, _)| grid)
    }

    /// The least-squares grid for the levels that this one gives, and its squared error less a constant.
    fn refine(self, values: &[f32], with_offset: bool) -> Option<(Self, f32)> {
        let [mut l, mut ll, mut x, mut lx] = [0.0; 4];
        for &value in values {
            let level = self.level(value);
            [l, ll, x, lx] = [l + level, ll + level * level, x + value, lx + level * value];
        }
        let n = values.len() as f32;
        let offset =
            if with_offset && n * ll > l * l { ((ll * x - l * lx) / (n * ll - l * l)).min(0.0) } else { self.offset };
        let scale = (lx - offset * l) / ll;
        let error = scale * (scale * ll + 2.0 * (offset * l - lx)) + offset * (n * offset - 2.0 * x);
        error.is_finite().then_some((Self { scale, offset, ..self }, error))
    }

    fn level(self, value: f32) -> f32 {
        // Adding and removing 1.5 * 2^23 rounds to a whole number, without the call that `round` is on x86.
        const ROUNDER: f32 = 12_582_912.0;
        let exact = if self.scale == 0.0 { 0.0 } else { (value - self.offset) / self.scale };
        exact.clamp(self.range[0], self.range[1]) + ROUNDER - ROUNDER
    }
}

fn write_groups(layout: Scales, groups: &Groups, block: &mut [u8]) {
    let sides = [groups.scales, groups.offsets.map(|offset| -offset)];
    match layout {
        Scales::Half | Scales::HalfAndSum => _ = write_half(groups.scales[0], block),
        Scales::HalfAndOffset => {
            _ = (write_half(groups.scales[0], block), write_half(groups.offsets[0], &mut block[2..]))
        }
        Scales::SingleAndSums => block[..4].copy_from_slice(&groups.scales[0].to_le_bytes()),
        Scales::Signed { unit, multiples } => {
            multiples.write(&write_unit(&groups.scales, multiples.range(), &mut block[unit..]), block);
        }
        Scales::Nibbles { units } => {
            let multiples = [0, 1].map(|side| write_unit(&sides[side], [0.0, 15.0], &mut block[units + 2 * side..]));
            Plane { at: 0, bits: 4, run: MOST_GROUPS }.write(multiples.as_flattened().iter().map(|&m| m as u8), block);
        }
        Scales::SixBits => {
            for (side, values) in sides.iter().enumerate() {
                let multiples = write_unit(values, [0.0, 63.0], &mut block[2 * side..]).map(|multiple| multiple as u8);
                for i in 0..4 {
                    block[4 + 4 * side + i] = multiples[i] | multiples[i + 4] >> 4 << 6;
                    block[12 + i] |= (multiples[i + 4] & 15) << (4 * side);
                }
            }
        }
    }
}

/// Stores the unit that lets multiples in `range` reach all of `values`, and returns those multiples.
fn write_unit(values: &[f32; MOST_GROUPS], range: [f32; 2], out: &mut [u8]) -> [i8; MOST_GROUPS] {
    let scale = write_half(extreme(values) / if range[0] < 0.0 { range[0] } else { range[1] }, out);
    values.map(|value| Grid { scale, offset: 0.0, range }.level(value) as i8)
}

/// Returns the value as it was stored.
fn write_half(value: f32, out: &mut [u8]) -> f32 {
    let rounded = f16::from_f32(value);
    out[..2].copy_from_slice(&rounded.to_le_bytes());
    rounded.to_f32()
}

/// The value of the largest magnitude.
fn extreme(values: &[f32]) -> f32 {
    values.iter().fold(0.0, |best: f32, &value| if value.abs() > best.abs() { value } else { best })
}

/// Writes small integers into a block.
trait WriteIntegers: Copy {
    /// The least and the greatest.
    fn range(self) -> [f32; 2];

    fn write(self, values: &[i8], block: &mut [u8]);
}

impl WriteIntegers for Integers {
    fn range(self) -> [f32; 2] {
        let bits = self.low.bits + self.high.map_or(0, |high| high.bits);
        let zero = f32::from(self.zero);
        // GGML's integer products negate bytes, which -128 would not survive.
        if bits == 8 { [-127.0, 127.0] } else { [-zero, f32::from((1u8 << bits) - 1) - zero] }
    }

    fn write(self, values: &[i8], block: &mut [u8]) {
        let stored = values.iter().map(|&value| (value as u8).wrapping_add(self.zero));
        self.low.write(stored.clone(), block);
        if let Some(high) = self.high {
            high.write(stored.map(|value| value >> self.low.bits), block);
        }
    }
}

/// Writes bit fields into a block.
trait WritePlane: Copy {
    /// Stores the low bits of each value.
    fn write(self, values: impl ExactSizeIterator<Item = u8>, block: &mut [u8]);
}

impl WritePlane for Plane {
    fn write(self, mut values: impl ExactSizeIterator<Item = u8>, block: &mut [u8]) {
        let mask = u8::MAX >> (8 - self.bits);
        for bytes in block[self.at..][..values.len() * self.bits / 8].chunks_mut(self.run) {
            for shift in (0..8).step_by(self.bits) {
                bytes.iter_mut().zip(&mut values).for_each(|(byte, value)| *byte |= (value & mask) << shift);
            }
        }
    }
}
