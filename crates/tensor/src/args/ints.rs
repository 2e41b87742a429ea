//! Lists of integers: shapes, and options that have one value per dimension.

use smallvec::SmallVec;
use tapegrad_core::{Layout, Sizes};

use super::Sealed;
use crate::{Result, bail, ensure};

/// The most dimensions that a tensor can have. A set of dimensions is a mask of this many bits.
const MOST_DIMS: usize = 64;

/// An `i32`, `i64`, `isize`, `u32` or `usize`.
pub trait Int: Sealed + Copy {
    #[doc(hidden)]
    fn to_i64(self) -> i64;
}

/// One integer, or an array, slice, `Vec` or tuple of them. A tuple may mix types, and `()` is the empty list.
pub trait Ints: Sealed {
    #[doc(hidden)]
    fn to_list(&self) -> IntList;
}

/// The sizes of a tensor, as any list of [`Ints`]: `[2, 3]`, `(batch, -1)`, `x.shape()`, or `()` for no dimensions.
/// A tensor has at most 64.
pub trait Shape: Ints {
    /// The sizes, none of which may be negative.
    #[doc(hidden)]
    #[track_caller]
    fn to_sizes(&self, op: &'static str) -> Result<Sizes> {
        self.to_list().sizes(op)
    }
}

impl<T: Ints + ?Sized> Shape for T {}

/// What [`Ints`] become.
#[doc(hidden)]
#[derive(Clone, Default, PartialEq, Eq)]
pub struct IntList(pub SmallVec<[i64; 6]>);

impl IntList {
    /// The list as the shape of a tensor.
    #[track_caller]
    pub fn sizes(&self, op: &'static str) -> Result<Sizes> {
        ensure!(self.len() <= MOST_DIMS, Shape, op, "{} dimensions are more than the limit of {MOST_DIMS}", self.len());
        ensure!(self.iter().all(|&size| size >= 0), Shape, op, "the shape {self:?} has a negative size");
        let sizes: Sizes = self.iter().map(|&size| size as usize).collect();
        ensure!(Layout::count(&sizes).is_ok(), Shape, op, "the number of elements of shape {self:?} overflows");
        Ok(sizes)
    }

    /// The option `what` for each of `count` dimensions, where one value stands for all. None may be below `least`.
    #[track_caller]
    pub fn per_dim(&self, op: &'static str, what: &str, count: usize, least: usize) -> Result<Sizes> {
        if self.iter().any(|&value| value < least as i64) {
            bail!(Argument, op, "{what} must be at least {least}, but is {self:?}");
        }
        match self[..] {
            [value] => Ok(Sizes::from_elem(value as usize, count)),
            _ if self.len() == count => Ok(self.iter().map(|&value| value as usize).collect()),
            _ => bail!(Argument, op, "{what} needs one value or {count}, but is {self:?}"),
        }
    }
}

impl std::ops::Deref for IntList {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl std::fmt::Debug for IntList {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Int for $type {
            #[inline]
            fn to_i64(self) -> i64 {
                self.try_into().unwrap_or(i64::MAX)
            }
        }

        impl Ints for $type {
            fn to_list(&self) -> IntList {
                [*self].to_list()
            }
        }
    )*};
}

integers!(i32, i64, isize, u32, usize);

macro_rules! sequences {
    ($([$($generics:tt)*] $type:ty;)*) => {$(
        impl<T, $($generics)*> Sealed for $type {}

        impl<T: Int, $($generics)*> Ints for $type {
            fn to_list(&self) -> IntList {
                IntList(crate::primitive::list(self.iter().map(|value| value.to_i64())))
            }
        }
    )*};
}

sequences! {
    [] [T];
    [] Vec<T>;
    [const N: usize] [T; N];
}

impl Sealed for Sizes {}

#[doc(hidden)]
impl Ints for Sizes {
    fn to_list(&self) -> IntList {
        self[..].to_list()
    }
}

impl<T: Ints + ?Sized> Ints for &T {
    fn to_list(&self) -> IntList {
        (**self).to_list()
    }
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type),*> Sealed for ($($type,)*) {}

        impl<$($type: Int),*> Ints for ($($type,)*) {
            fn to_list(&self) -> IntList {
                IntList(SmallVec::from_slice(&[$(self.$index.to_i64()),*]))
            }
        }
    )*};
}

tuples! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4) (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6) (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
