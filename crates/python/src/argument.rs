//! The types that a binding's parameters can have.

use std::marker::PhantomData;
use std::sync::Arc;

use pyo3::Py;
use tapegrad_tensor::seam::{Axes, Sealed};
use tapegrad_tensor::{AsTensor, DType, Device, Dims, Result, Scalar, Tensor};

use crate::tensor::PyTensor;
use crate::value::Value;

/// A kind of parameter.
pub(crate) trait Argument {
    /// What the binding's body sees.
    type Rust;
    /// Whether it takes all the positional arguments that are left.
    const IS_REST: bool = false;

    /// Its Python type.
    fn annotation() -> String;

    /// `None` if the value is of another kind.
    fn extract(value: &Value) -> Option<Self::Rust>;
}

/// A tensor or a number. The body sees a `Tensor`, which promotes as the number would.
pub(crate) struct Operand;

/// An int, or a sequence of them. The body sees a `Vec<i64>`.
pub(crate) struct Ints;

/// `*args`, or one sequence in their place. The body sees a `Vec`.
pub(crate) struct Rest<T>(PhantomData<T>);

/// A tensor that the binding changes. Returning it gives back the same Python object.
pub(crate) struct Mut(pub(crate) Arc<Py<PyTensor>>);

impl Mut {
    /// Runs an in-place op on the tensor.
    pub(crate) fn update(self, change: impl FnOnce(&mut Tensor) -> Result<()>) -> Result<Self> {
        self.0.get().update(change)?;
        Ok(self)
    }
}

/// A tensor that the binding only asks about, so that one which is exported need not be copied.
pub(crate) struct Inspected;

/// Implements [`Argument`]: `Kind => Rust, "annotation", |value| extraction;`.
macro_rules! arguments {
    ($($kind:ty => $rust:ty, $annotation:expr, |$value:ident| $extract:expr;)*) => {$(
        impl $crate::argument::Argument for $kind {
            type Rust = $rust;

            fn annotation() -> String {
                $annotation.into()
            }

            fn extract($value: &$crate::value::Value) -> Option<$rust> {
                $extract
            }
        }
    )*};
}

/// Lets an enum be a parameter that Python gives as a string: `choices!(Reduction { "sum" => Sum, .. });`.
macro_rules! choices {
    ($type:ident { $($text:literal => $variant:ident),* $(,)? }) => {
        $crate::argument::arguments! {
            $type => $type, format!("Literal{:?}", [$($text),*]), |value| match value {
                $($crate::value::Value::Text(text) if text == $text => Some($type::$variant),)*
                _ => None,
            };
        }
    };
}

pub(crate) use {arguments, choices};

/// `Some($result)` if `$value` matches the pattern.
macro_rules! when {
    ($value:expr, $pattern:pat => $result:expr) => {
        if let $pattern = $value { Some($result) } else { None }
    };
}

arguments! {
    Value => Value, "Any", |value| Some(value.clone());
    Mut => Mut, "Tensor", |value| when!(value, Value::Object(object) => Mut(Arc::clone(object)));
    Tensor => Tensor, "Tensor", |value| match value {
        Value::Tensor(tensor) => Some(tensor.clone()),
        Value::Object(object) => object.get().tensor().ok(),
        _ => None,
    };
    Inspected => Tensor, "Tensor", |value| Mut::extract(value)?.0.get().peek().ok();
    Operand => Tensor, "Tensor | _Number", |value| match value {
        Value::Number(number) => number.to_tensor().ok(),
        _ => Tensor::extract(value),
    };
    // As in PyTorch, an untracked zero-dim tensor may stand for a number.
    Scalar => Scalar, "_Number", |value| match value {
        Value::Number(number) => Some(*number),
        _ => Tensor::extract(value).filter(stands_for_number)?.to_scalars().ok()?.pop(),
    };
    bool => bool, "_bool", |value| when!(value, Value::Number(Scalar::Bool(flag)) => *flag);
    i64 => i64, "_int", |value| when!(Scalar::extract(value)?, Scalar::Int(number) => number);
    usize => usize, "_int", |value| i64::extract(value)?.try_into().ok();
    f64 => f64, "_float", |value| match Scalar::extract(value)? {
        Scalar::Bool(flag) => Some(flag.into()),
        Scalar::Int(number) => Some(number as f64),
        number => when!(number, Scalar::Float(number) => number),
    };
    Ints => Vec<i64>, "_int | Sequence[_int]", |value| Vec::<i64>::extract(value).or_else(|| Some(vec![i64::extract(value)?]));
    String => String, "str", |value| when!(value, Value::Text(text) => text.clone());
    DType => DType, "_dtype", |value| when!(value, Value::DType(dtype) => *dtype);
    Device => Device, "_device | str", |value| match value {
        Value::Text(text) => text.parse().ok(),
        _ => when!(value, Value::Device(device) => device.clone()),
    };
}

fn stands_for_number(tensor: &Tensor) -> bool {
    tensor.dim() == 0 && !tapegrad_autograd::Autograd::is_tracked(tensor)
}

impl<T: Argument> Argument for Option<T> {
    type Rust = Option<T::Rust>;

    fn annotation() -> String {
        format!("{} | None", T::annotation())
    }

    fn extract(value: &Value) -> Option<Self::Rust> {
        if matches!(value, Value::None) { Some(None) } else { T::extract(value).map(Some) }
    }
}

impl<T: Argument> Argument for Vec<T> {
    type Rust = Vec<T::Rust>;

    fn annotation() -> String {
        format!("Sequence[{}]", T::annotation())
    }

    fn extract(value: &Value) -> Option<Self::Rust> {
        value.items()?.iter().map(T::extract).collect()
    }
}

impl<T: Argument> Argument for Rest<T> {
    type Rust = Vec<T::Rust>;
    const IS_REST: bool = true;

    fn annotation() -> String {
        format!("{0} | Sequence[{0}]", T::annotation())
    }

    fn extract(value: &Value) -> Option<Self::Rust> {
        match value.items() {
            Some([only]) if only.items().is_some() => Vec::<T>::extract(only),
            Some(_) => Vec::<T>::extract(value),
            None => Some(vec![T::extract(value)?]),
        }
    }
}

/// PyTorch's `dim` and `keepdim` as one argument. `None` means every dimension.
pub(crate) fn dims(dim: impl Into<Option<Vec<i64>>>, keepdim: bool) -> impl Dims {
    struct Reduced(Vec<i64>, bool);

    impl Sealed for Reduced {}

    impl Dims for Reduced {
        fn to_axes(&self, op: &'static str, rank: usize) -> Result<Axes> {
            Ok(Axes { keep: self.1, ..self.0.to_axes(op, rank)? })
        }
    }

    Reduced(dim.into().unwrap_or_default(), keepdim)
}
