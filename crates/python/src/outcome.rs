//! The types that a binding can return.

use tapegrad_tensor::{DType, Device, Scalar, Tensor};

use crate::argument::Mut;
use crate::value::Value;

/// A kind of result.
pub(crate) trait Outcome {
    /// Its Python type.
    fn annotation() -> String;

    fn into_value(self) -> Value;
}

macro_rules! outcomes {
    ($([$($generic:ident)*] $type:ty, $annotation:expr, |$value:pat_param| $convert:expr;)*) => {$(
        impl<$($generic: Outcome),*> Outcome for $type {
            fn annotation() -> String {
                $annotation.into()
            }

            fn into_value(self) -> Value {
                let $value = self;
                $convert
            }
        }
    )*};
}

outcomes! {
    [] Value, "Any", |value| value;
    [] (), "None", |()| Value::None;
    [] Tensor, "Tensor", |tensor| Value::Tensor(tensor);
    [] Mut, "Tensor", |object| Value::Object(object.0);
    [] Scalar, "Any", |number| Value::Number(number);
    [] bool, "_bool", |flag| Value::Number(flag.into());
    [] i64, "_int", |number| Value::Number(number.into());
    [] usize, "_int", |number| Value::Number(number.into());
    [] u32, "_int", |number| Value::Number(number.into());
    [] f64, "_float", |number| Value::Number(number.into());
    [] String, "str", |text| Value::Text(text);
    [] DType, "_dtype", |dtype| Value::DType(dtype);
    [] Device, "_device", |device| Value::Device(device);
    [T] Option<T>, format!("{} | None", T::annotation()), |value| value.map_or(Value::None, T::into_value);
    [T] Vec<T>, format!("tuple[{}, ...]", T::annotation()), |items| Value::Tuple(items.into_iter().map(T::into_value).collect());
    [A B] (A, B), format!("tuple[{}, {}]", A::annotation(), B::annotation()), |(a, b)| Value::Tuple(vec![a.into_value(), b.into_value()]);
}

/// A result struct as a named tuple: `fields!(input.sort(dim)?; values, indices)`. A field that Python spells
/// otherwise is written `"Vh" = vh`.
macro_rules! fields {
    (@name $field:ident) => { stringify!($field) };
    (@name $field:ident $name:literal) => { $name };
    ($result:expr; $($($name:literal =)? $field:ident),+) => {{
        let result = $result;
        let items = vec![$($crate::outcome::Outcome::into_value(result.$field)),+];
        Ok($crate::value::Value::Fields(&[$($crate::outcome::fields!(@name $field $($name)?)),+], items))
    }};
}

pub(crate) use fields;
