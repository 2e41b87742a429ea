//! The run-time choice of instruction set, and the vector type that kernels are written over.
//!
//! A kernel is one `#[inline(always)]` function that is generic over [`Simd`], called through `dispatch!`.
//! It may use [`Vector`]s, or be a plain loop for the compiler to vectorise. Everything that it calls in its
//! hot loop must be inlined too, so enter `dispatch!` inside a thread's task and not around it.

#[cfg(target_arch = "x86_64")]
pub(crate) mod amx;
#[cfg(target_arch = "aarch64")]
pub(crate) mod arm;
pub(crate) mod halves;
pub mod math;
pub(crate) mod portable;
mod prefetch;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128"))]
mod register;
#[cfg(target_feature = "simd128")]
pub(crate) mod wasm;
#[cfg(target_arch = "x86_64")]
pub(crate) mod x86;

use std::fmt;
use std::ops::{Add, Div, Mul, Sub};
use std::sync::LazyLock;

pub(crate) use prefetch::{prefetch, prefetch_far, prefetch_to_write};

use crate::threads::Apart;
use crate::{Error, Real, Result};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX2 with FMA and F16C.
    Avx2,
    /// The 128-bit vectors that every 64-bit Arm processor has.
    Neon,
    /// WebAssembly's 128-bit vectors.
    Simd128,
    /// Whatever the compiler makes of plain Rust. It is left out where every processor has a better level.
    Portable,
}

impl Level {
    /// The levels that this processor has, widest first.
    pub fn available() -> Vec<Level> {
        std::cfg_select! {
            target_arch = "x86_64" => x86::available().chain([Level::Portable]).collect(),
            target_arch = "aarch64" => vec![Level::Neon],
            target_feature = "simd128" => vec![Level::Simd128],
            _ => vec![Level::Portable],
        }
    }

    /// The level that `TAPEGRAD_SIMD` asks for, or else the widest.
    pub fn configured() -> Result<Level> {
        let levels = Self::available();
        let Some(text) = std::env::var_os("TAPEGRAD_SIMD").filter(|text| !text.is_empty()) else {
            return Ok(levels[0]);
        };
        let names: Vec<String> = levels.iter().map(Level::to_string).collect();
        match names.iter().position(|name| text.eq_ignore_ascii_case(name)) {
            Some(index) => Ok(levels[index]),
            None => {
                Err(Error::Device(format!("TAPEGRAD_SIMD is {text:?}, but this processor has {}", names.join(", "))))
            }
        }
    }

    /// The level that kernels use.
    #[inline]
    pub fn current() -> Level {
        // A bad setting is reported by the first op, through `configured`.
        static CURRENT: Apart<LazyLock<Level>> =
            Apart(LazyLock::new(|| Level::configured().unwrap_or(Level::available()[0])));
        *CURRENT.0
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// An instruction set as a type. Only `dispatch!` names the implementations, having checked the processor.
pub trait Simd: Copy + Send + Sync + 'static {
    /// Which one this is.
    const LEVEL: Level;
    /// How many vector registers there are.
    const REGISTERS: usize;
    /// The vector of `f32`.
    type F32: Vector<Element = f32>;
    /// The vector of `f64`.
    type F64: Vector<Element = f64>;

    /// `a * b + c` on scalars: fused where that is one instruction.
    #[inline(always)]
    fn mul_add<T: Real>(a: T, b: T, c: T) -> T {
        if matches!(Self::LEVEL, Level::Simd128 | Level::Portable) { a * b + c } else { a.mul_add(b, c) }
    }
}

/// The same number, which the optimiser can no longer follow. A loop that computes its offsets with this is left as it
/// is written: the optimiser neither vectorises it, nor advances a pointer for each row in place of one shared offset.
#[inline(always)]
#[allow(unused_mut, reason = "not every architecture has assembly")]
pub(crate) fn opaque(mut value: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) value, options(pure, nomem, nostack, preserves_flags));
    }
    value
}

/// The lanes of the widest vector.
pub const MOST_LANES: usize = 16;
/// The most lanes of a vector that has no masked loads and stores.
const UNMASKED_LANES: usize = 4;

/// One register of floats.
pub trait Vector: Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    /// The type of a lane.
    type Element: Real;
    /// How many lanes there are.
    const LANES: usize;

    /// `value` in every lane.
    fn splat(value: Self::Element) -> Self;

    /// Reads all lanes.
    ///
    /// # Safety
    ///
    /// `LANES` elements from `from` must be readable. They need not be aligned to the vector.
    unsafe fn read(from: *const Self::Element) -> Self;

    /// Writes all lanes.
    ///
    /// # Safety
    ///
    /// `LANES` elements from `to` must be writable. They need not be aligned to the vector.
    unsafe fn write(self, to: *mut Self::Element);

    /// Reads as many lanes as `from` has elements; the others are zero.
    #[inline(always)]
    fn load_partial(from: &[Self::Element]) -> Self {
        let lanes: [_; UNMASKED_LANES] = std::array::from_fn(|lane| from.get(lane).copied().unwrap_or_default());
        Self::load(&lanes)
    }

    /// Writes as many lanes as `to` has elements.
    #[inline(always)]
    fn store_partial(self, to: &mut [Self::Element]) {
        let mut lanes = [Self::Element::default(); UNMASKED_LANES];
        self.store(&mut lanes);
        // A loop of a fixed length becomes a few stores, where a copy would become a call.
        for (lane, value) in lanes.into_iter().enumerate().take(Self::LANES) {
            if let Some(to) = to.get_mut(lane) {
                *to = value;
            }
        }
    }

    /// [`store_partial`](Vector::store_partial) for a slice that often has room for all lanes. That needs no masked
    /// store, which is slow on AMD's processors.
    #[inline(always)]
    fn store_up_to(self, to: &mut [Self::Element]) {
        if to.len() >= Self::LANES { self.store(to) } else { self.store_partial(to) }
    }

    /// `self * b + c`: fused where that is one instruction.
    fn mul_add(self, b: Self, c: Self) -> Self;

    /// One term of a matrix product: [`mul_add`](Vector::mul_add), unless the lanes of the factors hold pairs.
    #[inline(always)]
    fn add_term(self, b: Self, c: Self) -> Self {
        self.mul_add(b, c)
    }

    /// [`add_term`](Vector::add_term) with one `factor` for all lanes.
    #[inline(always)]
    fn add_scaled(self, factor: Self::Element, sum: Self) -> Self {
        Self::splat(factor).add_term(self, sum)
    }

    /// The larger of each pair of lanes; `other`'s where either is NaN.
    fn max(self, other: Self) -> Self;

    /// The sum of the lanes.
    fn sum(self) -> Self::Element;

    /// The lanes of `self` and `other` in turn: those of their first halves, and those of their second halves.
    fn interleave(self, other: Self) -> [Self; 2];

    /// Transposes the first `LANES` vectors.
    #[inline(always)]
    fn transpose(square: [Self; MOST_LANES]) -> [Self; MOST_LANES] {
        perfect_shuffle(perfect_shuffle(perfect_shuffle(perfect_shuffle(square, 0), 1), 2), 3)
    }

    /// Zero in every lane.
    #[inline(always)]
    fn zero() -> Self {
        Self::splat(Self::Element::default())
    }

    /// Reads the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn load(from: &[Self::Element]) -> Self {
        // SAFETY: the slicing checks the length.
        unsafe { Self::read(from[..Self::LANES].as_ptr()) }
    }

    /// Writes the first `LANES` elements. Panics if there are fewer.
    #[inline(always)]
    fn store(self, to: &mut [Self::Element]) {
        // SAFETY: the slicing checks the length.
        unsafe { self.write(to[..Self::LANES].as_mut_ptr()) }
    }
}

/// One round of a transposition, which rotates the bits of each element's position by one.
#[inline(always)]
fn perfect_shuffle<V: Vector>(square: [V; MOST_LANES], round: u32) -> [V; MOST_LANES] {
    let mut next = square;
    if round < V::LANES.ilog2() {
        for i in 0..V::LANES / 2 {
            [next[2 * i], next[2 * i + 1]] = square[i].interleave(square[i + V::LANES / 2]);
        }
    }
    next
}

/// Whether the instruction set has products of pairs of `bf16`.
pub fn has_pair_products() -> bool {
    std::cfg_select! {
        target_arch = "x86_64" => Level::current() == Level::Avx512 && is_x86_feature_detected!("avx512bf16"),
        target_arch = "aarch64" => arm::has_pair_products(),
        _ => false,
    }
}

/// Keeps this thread's `f32` multiply-add units as busy as they can be, and returns the number of operations.
pub fn saturate(rounds: usize) -> usize {
    // Four units with a latency of four cycles, as Arm's have, need sixteen sums. Sixteen registers hold only twelve.
    const CHAINS: usize = if cfg!(target_arch = "aarch64") { 16 } else { 12 };
    dispatch!(S => {
        let (mut sums, factor) = std::hint::black_box(([<S as Simd>::F32::zero(); CHAINS], Vector::splat(0.5)));
        for _ in 0..rounds {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, factor);
            }
        }
        std::hint::black_box(sums.into_iter().fold(factor, Add::add));
        2 * rounds * CHAINS * <S as Simd>::F32::LANES
    })
}

/// Evaluates `$body` with `$S` naming the current [`Simd`] type and its instructions enabled. The body
/// becomes a closure, so `return` and `?` leave only the body. If `paired`, [`Vector::add_term`] takes pairs of `bf16`.
macro_rules! dispatch {
    ($S:ident, $T:ty, paired: $paired:expr => $body:expr) => {'chosen: {
        if const { size_of::<$T>() == 4 } && $paired && $crate::simd::has_pair_products() {
            #[cfg(target_arch = "x86_64")]
            break 'chosen $crate::simd::dispatch!(@enter x86::Avx512Pairs, $S => $body);
            #[cfg(target_arch = "aarch64")]
            break 'chosen $crate::simd::dispatch!(@enter arm::NeonPairs, $S => $body);
        }
        break 'chosen $crate::simd::dispatch!($S => $body);
    }};
    ($S:ident => $body:expr) => {
        std::cfg_select! {
            target_arch = "x86_64" => match $crate::simd::Level::current() {
                $crate::simd::Level::Avx512 => $crate::simd::dispatch!(@enter x86::Avx512, $S => $body),
                $crate::simd::Level::Avx2 => $crate::simd::dispatch!(@enter x86::Avx2, $S => $body),
                _ => $crate::simd::dispatch!(@enter portable::Portable, $S => $body),
            },
            target_arch = "aarch64" => $crate::simd::dispatch!(@enter arm::Neon, $S => $body),
            target_feature = "simd128" => $crate::simd::dispatch!(@enter wasm::Simd128, $S => $body),
            _ => $crate::simd::dispatch!(@enter portable::Portable, $S => $body),
        }
    };
    (@enter $module:ident::$type:ident, $S:ident => $body:expr) => {{
        type $S = $crate::simd::$module::$type;
        $S::enter(
            #[inline(always)]
            || $body,
        )
    }};
}

pub(crate) use dispatch;
