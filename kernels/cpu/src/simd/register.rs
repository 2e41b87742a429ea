//! The macros that declare an instruction set and its vectors from their intrinsics.
//!
//! Every `unsafe` block here calls an intrinsic of the vector's instruction set. That is sound because these types are
//! named only by `dispatch!`, for a level that the processor has.

/// Declares a [`Simd`](super::Simd) type, whose `enter` runs a closure with the `$features` enabled.
macro_rules! simd_type {
    ($name:ident = $level:ident, $features:literal, $registers:literal, $f32:ty, $f64:ty) => {
        #[derive(Clone, Copy)]
        pub(crate) struct $name;

        impl $name {
            #[inline(always)]
            pub(crate) fn enter<R>(body: impl FnOnce() -> R) -> R {
                #[target_feature(enable = $features)]
                unsafe fn enabled<R>(body: impl FnOnce() -> R) -> R {
                    body()
                }
                // SAFETY: see the module's documentation.
                unsafe { enabled(body) }
            }
        }

        impl super::Simd for $name {
            const LEVEL: super::Level = super::Level::$level;
            const REGISTERS: usize = $registers;
            type F32 = $f32;
            type F64 = $f64;
        }
    };
}

/// Declares a [`Vector`](super::Vector). What looks like a closure is an expression over bare registers, since a real
/// closure would not inherit the instruction set. Without a `mask`, a partial vector is moved lane by lane.
macro_rules! vector {
    (
        $name:ident($register:ty) = [$element:ty; $lanes:literal],
        $splat:ident, $read:ident, $write:ident,
        [$($operator:ident $method:ident $intrinsic:ident),*],
        mul_add: |$factor:ident, $other_factor:ident, $addend:ident| $mul_add:expr,
        max: |$first:ident, $second:ident| $max:expr,
        sum: |$summed:ident| $sum:expr,
        interleave: |$a:ident, $b:ident| $interleave:expr,
        $(
            mask: |$count:ident| $mask:expr,
            load: |$load_mask:ident, $from:ident| $load:expr,
            store: |$store_mask:ident, $to:ident, $stored:ident| $store:expr,
        )?
        $(transpose: $transpose:ident,)?
        $(pair_term: $pair_term:ident,)?
        $(scaled_term: $scaled_term:ident,)?
    ) => {
        /// If `PAIRED`, each lane of a product's factors holds two `bf16`.
        #[derive(Clone, Copy)]
        pub(crate) struct $name<const PAIRED: bool = false>($register);

        $(#[allow(unused_unsafe, reason = "WebAssembly's intrinsics are safe")]
        impl<const PAIRED: bool> std::ops::$operator for $name<PAIRED> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: see the module's documentation.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        })*

        #[allow(unused_unsafe, reason = "WebAssembly's intrinsics are safe")]
        impl<const PAIRED: bool> super::Vector for $name<PAIRED> {
            type Element = $element;
            const LANES: usize = $lanes;

            #[inline(always)]
            fn splat(value: $element) -> Self {
                // SAFETY: see the module's documentation.
                Self(unsafe { $splat(value) })
            }

            #[inline(always)]
            unsafe fn read(from: *const $element) -> Self {
                // SAFETY: the caller vouches for the memory.
                Self(unsafe { $read(from.cast()) })
            }

            #[inline(always)]
            unsafe fn write(self, to: *mut $element) {
                // SAFETY: the caller vouches for the memory.
                unsafe { $write(to.cast(), self.0) }
            }

            $(#[inline(always)]
            fn load_partial(from: &[$element]) -> Self {
                let $count = from.len().min($lanes);
                let $from = from.as_ptr();
                // SAFETY: the mask covers only elements of the slice.
                Self(unsafe {
                    let $load_mask = $mask;
                    $load
                })
            }

            #[inline(always)]
            fn store_partial(self, to: &mut [$element]) {
                let $count = to.len().min($lanes);
                let $to = to.as_mut_ptr();
                let $stored = self.0;
                // SAFETY: the mask covers only elements of the slice.
                unsafe {
                    let $store_mask = $mask;
                    $store
                }
            })?

            #[inline(always)]
            fn mul_add(self, b: Self, c: Self) -> Self {
                let [$factor, $other_factor, $addend] = [self.0, b.0, c.0];
                // SAFETY: see the module's documentation.
                Self(unsafe { $mul_add })
            }

            $(#[inline(always)]
            fn add_term(self, b: Self, c: Self) -> Self {
                // SAFETY: see the module's documentation.
                if PAIRED { Self(unsafe { $pair_term(self.0, b.0, c.0) }) } else { self.mul_add(b, c) }
            })?

            $(#[inline(always)]
            fn add_scaled(self, factor: $element, sum: Self) -> Self {
                // SAFETY: see the module's documentation.
                Self(unsafe { $scaled_term::<PAIRED>(self.0, factor, sum.0) })
            })?

            $(#[inline(always)]
            fn transpose(mut square: [Self; super::MOST_LANES]) -> [Self; super::MOST_LANES] {
                // SAFETY: see the module's documentation.
                let columns = unsafe { $transpose(std::array::from_fn(|row| square[row].0)) };
                square.iter_mut().zip(columns).for_each(|(vector, column)| vector.0 = column);
                square
            })?

            #[inline(always)]
            fn max(self, other: Self) -> Self {
                let [$first, $second] = [self.0, other.0];
                // SAFETY: see the module's documentation.
                Self(unsafe { $max })
            }

            #[inline(always)]
            fn sum(self) -> $element {
                let $summed = self.0;
                // SAFETY: see the module's documentation.
                unsafe { $sum }
            }

            #[inline(always)]
            fn interleave(self, other: Self) -> [Self; 2] {
                let [$a, $b] = [self.0, other.0];
                // SAFETY: see the module's documentation.
                let (low, high) = unsafe { $interleave };
                [Self(low), Self(high)]
            }
        }
    };
}

pub(super) use {simd_type, vector};
