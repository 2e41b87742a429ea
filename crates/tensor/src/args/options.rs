//! The arguments that have defaults, set by name in the closure of an `op_with` function.

use super::{AsTensor, IntList, Ints};
use crate::scalar::for_scalar_types;
use crate::{Device, Result, Scalar, Tensor};

/// A value for an option of type `T`: a `T` itself, or whatever plainly stands for one.
///
/// | `T` | Also takes |
/// |---|---|
/// | `Option<U>` | A `U` |
/// | `f64`, `i64`, [`Scalar`] | An `i32`, and the other numbers that fit |
/// | `IntList` | Any [`Ints`]: mostly one value for all dimensions, or one for each |
/// | `ConvPadding` | Any [`Ints`], `"valid"` or `"same"` |
/// | `Factors` | A number, or an array, slice or `Vec` of `f64` |
/// | `Lengths` | Any [`Ints`], or a tensor of integers |
/// | `OptionalTensor` | Any [`AsTensor`], or an `Option` of one |
///
/// Only tapegrad implements this trait.
pub trait Setting<T> {
    #[doc(hidden)]
    fn into_setting(self) -> T;
}

/// An optional tensor argument. Reading a `Param` can fail, and a setter cannot, so the failure waits here.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct OptionalTensor(Option<Result<Tensor>>);

impl OptionalTensor {
    /// The tensor, if one was given.
    pub fn get(&self) -> Result<Option<Tensor>> {
        self.clone().take()
    }

    /// [`get`](Self::get) for options that are given up.
    #[inline]
    pub fn take(self) -> Result<Option<Tensor>> {
        self.0.transpose()
    }
}

impl From<Result<Tensor>> for OptionalTensor {
    fn from(given: Result<Tensor>) -> Self {
        Self(Some(given))
    }
}

macro_rules! settings {
    ($([$($generics:tt)*] $from:ty => $to:ty, |$value:ident| $setting:expr;)*) => {$(
        impl<$($generics)*> Setting<$to> for $from {
            fn into_setting(self) -> $to {
                let $value = self;
                $setting
            }
        }
    )*};
}

settings! {
    [T] T => T, |value| value;
    [T] T => Option<T>, |value| Some(value);
    [] i32 => f64, |value| value.into();
    [] i32 => Option<f64>, |value| Some(value.into());
    [] f32 => f64, |value| value.into();
    [] f32 => Option<f64>, |value| Some(value.into());
    [] i32 => i64, |value| value.into();
    [] i32 => Option<i64>, |value| Some(value.into());
    [] usize => i64, |value| super::Int::to_i64(value);
    [] usize => Option<i64>, |value| Some(super::Int::to_i64(value));
    [] &str => String, |value| value.into();
    [] &Device => Device, |value| value.clone();
    [] &Device => Option<Device>, |value| Some(value.clone());
    [T: Ints] T => IntList, |value| value.to_list();
    [T: Ints] T => Option<IntList>, |value| Some(value.to_list());
    [T: AsTensor] T => OptionalTensor, |value| value.to_tensor().into();
    [T: AsTensor] Option<T> => OptionalTensor, |value| OptionalTensor(value.map(|value| value.to_tensor()));
    [T: AsTensor] &Option<T> => OptionalTensor, |value| value.as_ref().into_setting();
}

macro_rules! numbers {
    ($($type:ty),*) => {
        settings! {$(
            [] $type => Scalar, |value| value.into();
            [] $type => Option<Scalar>, |value| Some(value.into());
        )*}
    };
}

for_scalar_types!(numbers);

/// Declares an options struct: its fields with their defaults, and one setter per field. A default is whatever the
/// setter takes; a field without one starts as its type's `Default`, such as `None`.
///
/// ```text
/// options! {
///     /// The options of [`Tensor::var_with`].
///     VarOptions {
///         /// What is subtracted from the count in the divisor.
///         correction: f64 = 1.0,
///     }
/// }
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! options {
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $crate::Setting::<$type>::into_setting($default) };
    ($($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty $(= $default:expr)?,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        #[must_use]
        pub struct $name {
            $(pub(crate) $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::options!(@default $type $(, $default)?),)* }
            }
        }

        impl $name {$(
            $(#[$field_doc])*
            $(#[doc = concat!("\n\nDefault: `", stringify!($default), "`.")])?
            pub fn $field(mut self, value: impl $crate::Setting<$type>) -> Self {
                self.$field = value.into_setting();
                self
            }
        )*}
    )*};
}
