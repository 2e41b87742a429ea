//! One Python signature with the Rust call behind it, and the macros that make a table of them.

use tapegrad_tensor::Result;

use crate::argument::Argument;
use crate::outcome::Outcome;
use crate::value::Value;

/// Where Python finds a binding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Home {
    /// `tapegrad.name`.
    Top,
    /// `Tensor.name`, whose first parameter is `self`.
    Method,
    /// `Tensor.name_`, which assigns the result to `self`.
    InPlace,
    /// `Tensor.name_` for an op that may change the shape.
    Reshaping,
    /// `Tensor.name`, read without a call.
    Property,
    /// `tapegrad.nn.functional.name`.
    Functional,
    Linalg,
    Special,
    Fft,
}

impl Home {
    pub(crate) const SUBMODULES: [Home; 4] = [Home::Functional, Home::Linalg, Home::Special, Home::Fft];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Top => "tapegrad",
            Self::Method | Self::InPlace | Self::Reshaping | Self::Property => "Tensor",
            Self::Functional => "functional",
            Self::Linalg => "linalg",
            Self::Special => "special",
            Self::Fft => "fft",
        }
    }
}

pub(crate) struct Parameter {
    pub(crate) name: &'static str,
    pub(crate) annotation: fn() -> String,
    pub(crate) is_rest: bool,
    has_default: bool,
    accepts: fn(&Value) -> bool,
}

impl Parameter {
    pub(crate) fn new<T: Argument>(name: &'static str, has_default: bool) -> Self {
        // An underscore marks a parameter that the body does not need.
        let name = name.trim_start_matches("r#").trim_start_matches('_');
        let accepts = |value: &Value| T::extract(value).is_some();
        Self { name, annotation: T::annotation, is_rest: T::IS_REST, has_default, accepts }
    }

    pub(crate) fn is_optional(&self) -> bool {
        self.has_default || (self.accepts)(&Value::None) && (self.annotation)() != "Any"
    }
}

/// One argument per parameter, with `None` where the default applies.
pub(crate) type Arguments = Vec<Option<Value>>;

type Body = dyn Fn(Arguments) -> Result<Value> + Send + Sync;

pub(crate) struct Binding {
    pub(crate) name: &'static str,
    pub(crate) homes: &'static [Home],
    pub(crate) parameters: Vec<Parameter>,
    pub(crate) returns: fn() -> String,
    pub(crate) body: Box<Body>,
}

impl Binding {
    pub(crate) fn new<R: Outcome + 'static>(
        name: &'static str,
        homes: &'static [Home],
        parameters: Vec<Parameter>,
        body: fn(Arguments) -> Result<R>,
    ) -> Self {
        let body = Box::new(move |arguments| body(arguments).map(R::into_value));
        Self { name: name.trim_start_matches("r#"), homes, parameters, returns: R::annotation, body }
    }

    /// Pairs a call's arguments with the parameters, if they fit.
    pub(crate) fn bind(&self, mut positional: &[Value], named: &[(String, Value)]) -> Option<Arguments> {
        let mut arguments = Vec::new();
        let mut names_used = 0;
        for parameter in &self.parameters {
            let by_name = named.iter().find(|(name, _)| name == parameter.name).map(|(_, value)| value.clone());
            names_used += usize::from(by_name.is_some());
            let argument = match (by_name, positional.is_empty()) {
                (Some(_), false) => return None,
                (None, _) if parameter.is_rest => Some(Value::Tuple(std::mem::take(&mut positional).to_vec())),
                (None, false) => positional.split_off_first().cloned(),
                (by_name, true) => by_name,
            };
            arguments.push(match argument {
                Some(value) if (parameter.accepts)(&value) => Some(value),
                None | Some(Value::None) if parameter.is_optional() => None,
                _ => return None,
            });
        }
        (positional.is_empty() && names_used == named.len()).then_some(arguments)
    }

    /// The parameters as Python would declare them.
    pub(crate) fn signature(&self) -> Vec<String> {
        let declare = |parameter: &Parameter| {
            let star = if parameter.is_rest { "*" } else { "" };
            let default = if parameter.is_optional() && !parameter.is_rest { " = ..." } else { "" };
            format!("{star}{}: {}{default}", parameter.name, (parameter.annotation)())
        };
        self.parameters.iter().map(declare).collect()
    }
}

/// The argument that [`Binding::bind`] accepted. An `Option` that was left out is `None`.
pub(crate) fn take<T: Argument>(argument: Option<Value>) -> T::Rust {
    T::extract(&argument.unwrap_or(Value::None)).expect("the argument fitted its parameter")
}

/// Defines `bindings()`, a family's table. Each group lists its [`Home`]s, and each line is PyTorch's signature and
/// the Rust call. Lines of one name are overloads, tried in order.
///
/// ```text
/// bindings! {
///     [Top, Method] {
///         sum(input: Tensor, dim: Option<Ints>, keepdim: bool = false, dtype: Option<DType>) =>
///             input.sum_with(dims(dim, keepdim), given!(dtype));
///     }
/// }
/// ```
macro_rules! bindings {
    (@take $type:ty, $argument:expr) => { $crate::binding::take::<$type>($argument) };
    (@take $type:ty, $argument:expr, $default:expr) => {
        match $argument {
            None => $default,
            given => $crate::binding::take::<$type>(given),
        }
    };
    (@has) => { false };
    (@has $default:expr) => { true };
    ($([$($home:ident),*] {
        $($name:ident($($parameter:ident: $type:ty $(= $default:expr)?),* $(,)?) => $body:expr;)*
    })*) => {
        #[allow(non_snake_case, reason = "the parameters have PyTorch's names")]
        pub(super) fn bindings(table: &mut Vec<$crate::binding::Binding>) {$(
            let homes = &[$($crate::binding::Home::$home),*];
            $(table.push($crate::binding::Binding::new(
                stringify!($name),
                homes,
                vec![$($crate::binding::Parameter::new::<$type>(
                    stringify!($parameter),
                    $crate::binding::bindings!(@has $($default)?),
                )),*],
                |arguments| {
                    let _arguments = &mut arguments.into_iter();
                    $(let $parameter = $crate::binding::bindings!(@take $type, _arguments.next().flatten() $(, $default)?);)*
                    $body
                },
            ));)*
        )*}
    };
}

/// The options closure that passes on those of the named `Option`s that Python gave, so that defaults are
/// declared in Rust alone. `given!(dtype, eps = epsilon)` calls the setter `eps` with the variable `epsilon`.
macro_rules! given {
    (@value $setter:ident) => { $setter };
    (@value $setter:ident $value:expr) => { $value };
    ($($setter:ident $(= $value:expr)?),* $(,)?) => {
        |mut options| {
            $(if let Some(value) = $crate::binding::given!(@value $setter $($value)?) {
                options = options.$setter(value);
            })*
            options
        }
    };
}

pub(crate) use {bindings, given};
