//! Arguments that stand for tensors.

use super::Sealed;
use crate::scalar::for_scalar_types;
use crate::{Error, Result, Scalar, Tensor};

/// A tensor, a `Param`, a `Buffer` or a number, by value or by reference.
///
/// A number acts as a zero-dim tensor that takes its precision from the tensors that it meets, as Python's
/// numbers do in PyTorch: `x.mul(0.5)` is f16 if `x` is, and to a u8 tensor -1 is 255.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tensor or a number",
    label = "expected a `Tensor`, a `Param`, a `Buffer` or a number"
)]
pub trait AsTensor: Sealed {
    #[doc(hidden)]
    #[track_caller]
    fn to_tensor(&self) -> Result<Tensor>;
}

impl Sealed for Tensor {}

impl AsTensor for Tensor {
    #[inline]
    fn to_tensor(&self) -> Result<Tensor> {
        Ok(self.clone())
    }
}

impl<T: AsTensor + ?Sized> AsTensor for &T {
    fn to_tensor(&self) -> Result<Tensor> {
        (**self).to_tensor()
    }
}

impl<T: AsTensor + ?Sized> AsTensor for &mut T {
    fn to_tensor(&self) -> Result<Tensor> {
        (**self).to_tensor()
    }
}

/// Nothing implements this. It only gives the compiler its words for a `Result` that is passed as an operand, where the
/// compiler would suggest removing the call.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "this operand is a `Result`",
    label = "put a `?` after it",
    note = "every op returns a `Result`, also where it is the argument of another: `x.add(y.exp()?)?`"
)]
pub trait NeedsQuestionMark<T> {}

impl<T> Sealed for Result<T> {}

#[doc(hidden)]
impl<T> AsTensor for Result<T>
where
    Error: NeedsQuestionMark<T>,
{
    fn to_tensor(&self) -> Result<Tensor> {
        unreachable!("no type meets the bound")
    }
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Sealed for $type {}

        impl AsTensor for $type {
            fn to_tensor(&self) -> Result<Tensor> {
                Tensor::number(Scalar::from(*self))
            }
        }
    )*};
}

for_scalar_types!(numbers);
numbers!(Scalar);
