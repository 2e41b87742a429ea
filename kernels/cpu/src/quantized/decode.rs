//! Blocks to values, in registers. `B` indexes the table of formats, so each format compiles to its own loop.

use std::sync::LazyLock;

use bytemuck::{cast, pod_read_unaligned};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::bytes::{Bytes, LANES as CHUNK, add, field, look_up, widen, widen_halves};
use crate::simd::{Simd, Vector, dispatch, prefetch};
use tapegrad_core::ops::quantized::{BLOCKS, Block, Integers, MOST_GROUPS, Plane, Scales};

/// How many bytes ahead a product asks for blocks. The processor by itself stops at each page.
pub(super) const AHEAD: usize = 4096;
/// How many blocks have their groups' scales decoded ahead of their values, which would otherwise wait for them.
const BATCH: usize = 8;

/// Writes the values of whole blocks to `out`.
pub(super) fn decode<const B: usize>(blocks: &[u8], out: &mut [f32]) {
    dispatch!(S => {
        let format = const { &BLOCKS[B] };
        let halves = &**HALVES;
        for (block, out) in blocks.chunks_exact(format.bytes).zip(out.chunks_exact_mut(format.len)) {
            let groups = Groups::read::<S>(format.scales, halves, block);
            for_values::<S>(format, &groups, block, #[inline(always)] |start, values| values.store(&mut out[start..]));
        }
    })
}

/// The dot product of `x` with each row of `blocks`.
pub(super) fn dots<const B: usize>(blocks: &[u8], x: &[f32], out: &mut [f32]) {
    dispatch!(S => {
        let format = const { &BLOCKS[B] };
        let halves = &**HALVES;
        type V = <S as Simd>::F32;
        let grouped = format.group < format.len;
        let mut ahead = [Groups::default(); BATCH];
        let count = x.len() / format.len;
        for (row, out) in blocks.chunks_exact(count * format.bytes).zip(out) {
            // Four sums take turns, so that an addition need not wait for those just before it.
            let [mut a, mut b, mut c, mut d] = [V::zero(); 4];
            for (index, (block, x)) in row.chunks_exact(format.bytes).zip(x.chunks_exact(format.len)).enumerate() {
                if grouped && index % BATCH == 0 {
                    let coming = row[index * format.bytes..].chunks_exact(format.bytes);
                    for (groups, block) in ahead.iter_mut().zip(coming) {
                        *groups = Groups::read::<S>(format.scales, halves, block);
                    }
                }
                for line in 0..format.bytes.div_ceil(64) {
                    prefetch(block.as_ptr().wrapping_add(AHEAD + 64 * line));
                }
                let groups = match grouped {
                    true => &ahead[index % BATCH],
                    false => &Groups::read::<S>(format.scales, halves, block),
                };
                if format.len == 2 * CHUNK && format.levels.low.bits == 8 && !format.has_offsets() {
                    // Scaling the block's sum takes one product, and scaling its levels one for each vector.
                    let mut sum = V::zero();
                    for_values::<S>(format, &Groups::UNSCALED, block, #[inline(always)] |start, levels| {
                        sum = levels.mul_add(V::load(&x[start..]), sum);
                    });
                    [a, b] = [b, sum.mul_add(V::splat(groups.scales[0]), a)];
                    continue;
                }
                for_values::<S>(format, groups, block, #[inline(always)] |start, values| {
                    [a, b, c, d] = [b, c, d, values.mul_add(V::load(&x[start..]), a)];
                });
            }
            *out = (a + b + (c + d)).sum();
        }
    })
}

/// The dot product of `x` with each row of plain `f16`s.
pub(super) fn dots_of_halves(bytes: &[u8], x: &[f32], out: &mut [f32]) {
    /// The values in a cache line.
    const LINE: usize = 32;
    /// This loop does so little with each line that requests from further ahead would only queue up before its own.
    const AHEAD: usize = 1024;

    dispatch!(S => for (row, out) in bytes.chunks_exact(2 * x.len()).zip(out) {
        type V = <S as Simd>::F32;
        let (lines, last_bytes) = row.as_chunks::<{ 2 * LINE }>();
        let (x, last_x) = x.as_chunks::<LINE>();
        let [mut a, mut b, mut c, mut d] = [V::zero(); 4];
        for (line, x) in lines.iter().zip(x) {
            prefetch(line.as_ptr().wrapping_add(AHEAD));
            for start in [0, CHUNK] {
                let values = widen_halves::<S>(pod_read_unaligned(&line[2 * start..][..2 * CHUNK]));
                for lane in (0..CHUNK).step_by(V::LANES) {
                    [a, b, c, d] = [b, c, d, V::load(&values[lane..]).mul_add(V::load(&x[start + lane..]), a)];
                }
            }
        }
        let last = last_bytes.as_chunks().0.iter().zip(last_x);
        *out = last.fold((a + b + (c + d)).sum(), |sum, (&half, x)| sum + f16::from_le_bytes(half).to_f32() * x);
    })
}

/// Widens plain `f16`s, which need not be aligned.
pub(super) fn halves(bytes: &[u8], out: &mut [f32]) {
    match bytemuck::try_cast_slice::<u8, f16>(bytes) {
        Ok(aligned) => aligned.convert_to_f32_slice(out),
        Err(_) => {
            out.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, &from)| *to = f16::from_le_bytes(from).to_f32())
        }
    }
}

/// Hands over a block's values in order, a vector at a time, each with its position.
#[inline(always)]
fn for_values<S: Simd>(format: &Block, groups: &Groups, block: &[u8], mut visit: impl FnMut(usize, S::F32)) {
    // Left in memory, a scale is spread over a vector by the load; in a register that would take two shuffles.
    let groups = if format.group < format.len { std::hint::black_box(groups) } else { groups };
    let Integers { low, high, zero } = format.levels;
    let every_level: [f32; CHUNK] = std::array::from_fn(|i| (i % (1 << low.bits)) as f32 - f32::from(zero));
    // The inner loop is short enough to be unrolled, which makes its shifts constants and shares its loads.
    let stretch = format.len.min(4 * CHUNK);
    for outer in 0..format.len / stretch {
        for inner in 0..stretch / CHUNK {
            let start = outer * stretch + inner * CHUNK;
            let group = start / format.group;
            let (bytes, from) = low.locate(block, start);
            if high.is_none()
                && low.bits <= 4
                && let Some(values) = look_up::<S>(groups.apply::<S>(format, group, &every_level), bytes, from)
            {
                visit(start, values);
                continue;
            }
            let levels = widen::<S>(format.levels.read(block, start));
            for vector in 0..CHUNK / S::F32::LANES {
                let lane = vector * S::F32::LANES;
                visit(start + lane, groups.apply::<S>(format, group, &levels[lane..]));
            }
        }
    }
}

/// Every `f16` as an `f32`. Reading a scale from here takes no vector instruction, and those are the bottleneck.
pub(super) static HALVES: LazyLock<Box<Halves>> = LazyLock::new(|| {
    let values: Box<[f32]> = (0..=u16::MAX).map(|bits| f16::from_bits(bits).to_f32()).collect();
    values.try_into().expect("one value per bit pattern")
});

type Halves = [f32; 1 << 16];

/// The scale and the offset of each group of a block.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub(super) struct Groups {
    pub(super) scales: [f32; MOST_GROUPS],
    pub(super) offsets: [f32; MOST_GROUPS],
}

impl Groups {
    const UNSCALED: Self = Self { scales: [1.0; MOST_GROUPS], offsets: [0.0; MOST_GROUPS] };

    #[inline(always)]
    pub(super) fn read<S: Simd>(layout: Scales, halves: &Halves, block: &[u8]) -> Self {
        let half = |at: usize| halves[usize::from(pod_read_unaligned::<u16>(&block[at..at + 2]))];
        let mut groups = Self::default();
        match layout {
            Scales::Half | Scales::HalfAndSum => groups.scales[0] = half(0),
            Scales::HalfAndOffset => (groups.scales[0], groups.offsets[0]) = (half(0), half(2)),
            Scales::SingleAndSums => groups.scales[0] = f32::from_bits(word(block)),
            Scales::Signed { unit, multiples } => {
                groups.scales = multiply::<S>(multiples.read(block, 0), half(unit));
            }
            Scales::Nibbles { units } => {
                let bytes = pod_read_unaligned(&block[..CHUNK]);
                groups.scales = multiply::<S>(field(bytes, 0, 4, 0), half(units));
                groups.offsets = multiply::<S>(field(bytes, 4, 4, 0), -half(units + 2));
            }
            Scales::SixBits => {
                groups.scales = multiply::<S>(six_bits(word(&block[4..]), word(&block[12..])), half(0));
                let multiples = six_bits(word(&block[8..]), word(&block[12..]) >> 4);
                groups.offsets = multiply::<S>(multiples, -half(2));
            }
        }
        groups
    }

    /// The values that a vector of levels stands for in a group.
    #[inline(always)]
    fn apply<S: Simd>(&self, format: &Block, group: usize, levels: &[f32]) -> S::F32 {
        let levels = S::F32::load(levels);
        let scale = S::F32::splat(self.scales[group]);
        // Where there is an offset the product is exact, so fusing changes no bit.
        if format.has_offsets() { levels.mul_add(scale, S::F32::splat(self.offsets[group])) } else { levels * scale }
    }
}

/// Four numbers fill the low bits of `own`. Four more have their top two bits above those, and the rest in `shared`.
#[inline(always)]
fn six_bits(own: u32, shared: u32) -> Bytes {
    cast([own & 0x3f3f_3f3f, (shared & 0x0f0f_0f0f) | (own >> 2 & 0x3030_3030), 0, 0])
}

/// Reads small integers from a block.
pub(super) trait ReadIntegers: Copy {
    /// Sixteen of them, from `start`.
    fn read(self, block: &[u8], start: usize) -> Bytes;
}

impl ReadIntegers for Integers {
    #[inline(always)]
    fn read(self, block: &[u8], start: usize) -> Bytes {
        let low = add(self.low.read(block, start, 0), cast([self.zero.wrapping_neg(); CHUNK]));
        match self.high {
            Some(high) => add(low, high.read(block, start, self.low.bits)),
            None => low,
        }
    }
}

/// Reads bit fields from a block.
pub(super) trait ReadPlane: Copy {
    /// Sixteen fields from `start`, each moved to bit `to` of a byte.
    fn read(self, block: &[u8], start: usize, to: usize) -> Bytes;

    /// Bytes that hold sixteen fields from `start`, and the bit at which each field begins.
    fn locate(self, block: &[u8], start: usize) -> (Bytes, usize);
}

impl ReadPlane for Plane {
    #[inline(always)]
    fn read(self, block: &[u8], start: usize, to: usize) -> Bytes {
        let (bytes, from) = self.locate(block, start);
        field(bytes, from, self.bits, to)
    }

    #[inline(always)]
    fn locate(self, block: &[u8], start: usize) -> (Bytes, usize) {
        let run = start / self.run;
        let fields = 8 / self.bits;
        let bytes = &block[self.at + run / fields * self.run + start % self.run..];
        match self.run {
            1 => (cast([spread(bytes[0]), spread(bytes[1])]), 7),
            4 => (cast([word(bytes), word(bytes) >> 2, word(bytes) >> 4, word(bytes) >> 6]), 0),
            8 => (cast([word(bytes), word(&bytes[4..]), word(bytes) >> 4, word(&bytes[4..]) >> 4]), 0),
            _ => (pod_read_unaligned(&bytes[..CHUNK]), run % fields * self.bits),
        }
    }
}

/// Bit `i` becomes the top bit of byte `i`.
#[inline(always)]
fn spread(bits: u8) -> u64 {
    ((u64::from(bits) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201) + 0x7f7f_7f7f_7f7f_7f7f
}

#[inline(always)]
fn multiply<S: Simd>(multiples: Bytes, unit: f32) -> [f32; MOST_GROUPS] {
    let mut values = widen::<S>(multiples);
    for values in values.chunks_exact_mut(S::F32::LANES) {
        (S::F32::load(values) * S::F32::splat(unit)).store(values);
    }
    values
}

#[inline(always)]
fn word(bytes: &[u8]) -> u32 {
    pod_read_unaligned(&bytes[..4])
}
