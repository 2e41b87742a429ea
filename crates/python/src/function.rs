//! The callable that stands for all the bindings of one name.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use tapegrad_tensor::lost_write::Write;
use tapegrad_tensor::{Result, Tensor, bail};

use crate::argument::{Argument, Mut};
use crate::binding::{Arguments, Binding, Home};
use crate::outcome::Outcome;
use crate::value::{Value, raise};
use crate::{autograd, ops};

static TABLE: LazyLock<Vec<Binding>> = LazyLock::new(|| {
    let mut table = Vec::new();
    ops::bindings(&mut table);
    table
});

/// The functions that live in one place, by name.
pub(crate) fn functions(home: Home) -> impl Iterator<Item = Function> {
    let mut overloads = BTreeMap::<_, Vec<_>>::new();
    for binding in TABLE.iter().filter(|binding| binding.homes.contains(&home)) {
        overloads.entry(binding.name).or_default().push(binding);
    }
    overloads.into_values().map(move |overloads| Function { home, overloads })
}

#[pyclass(frozen, module = "tapegrad")]
pub(crate) struct Function {
    pub(crate) home: Home,
    pub(crate) overloads: Vec<&'static Binding>,
}

/// The keywords that every function takes.
#[derive(Default)]
struct Common {
    out: Option<Value>,
    requires_grad: bool,
}

#[pymethods]
impl Function {
    #[getter(__name__)]
    pub(crate) fn name(&self) -> String {
        let suffix = if matches!(self.home, Home::InPlace | Home::Reshaping) { "_" } else { "" };
        format!("{}{suffix}", self.overloads[0].name)
    }

    fn __repr__(&self) -> String {
        format!("<function {}.{}>", self.home.name(), self.name())
    }

    /// Makes it a method when it is looked up on a tensor.
    fn __get__<'py>(
        this: Bound<'py, Self>,
        object: Bound<'py, PyAny>,
        _class: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if object.is_none() || this.get().home.name() != "Tensor" {
            return Ok(this.into_any());
        }
        this.py().import("types")?.call_method1("MethodType", (this, object))
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        this: Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = args.py();
        let function = this.get();
        autograd::check_for_lost_write()?;
        let (binding, arguments, common) = match function.resolve(args, kwargs) {
            // The arguments may be trees. Failing that, an operator gives the other operand its turn.
            Err(error) if error.is_instance_of::<PyTypeError>(py) => {
                let kwargs = kwargs.cloned().unwrap_or_else(|| PyDict::new(py));
                let lifted = py.import("tapegrad._tree")?.call_method1("lift", (&this, args, kwargs))?;
                return if lifted.is(py.NotImplemented()) && !function.is_operator() { Err(error) } else { Ok(lifted) };
            }
            resolved => resolved?,
        };
        let result = autograd::compute(py, || function.run(binding, arguments, common.out))?.into_python(py)?;
        if common.requires_grad { result.call_method0("requires_grad_") } else { Ok(result) }
    }

    /// The names of the parameters to which these arguments give a value.
    #[pyo3(signature = (*args, **kwargs))]
    fn _given(&self, args: &Bound<'_, PyTuple>, kwargs: Option<&Bound<'_, PyDict>>) -> PyResult<Vec<&'static str>> {
        let (binding, arguments, _) = self.resolve(args, kwargs)?;
        let pairs = binding.parameters.iter().zip(arguments);
        Ok(pairs.filter(|(_, value)| !matches!(value, None | Some(Value::None))).map(|(one, _)| one.name).collect())
    }
}

impl Function {
    fn is_operator(&self) -> bool {
        let name = self.overloads[0].name;
        name.starts_with("__") && !name.ends_with("item__")
    }

    fn resolve(
        &self,
        args: &Bound<'_, PyTuple>,
        kwargs: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<(&'static Binding, Arguments, Common)> {
        let positional = args.iter().map(|arg| Value::from_python(&arg)).collect::<PyResult<Vec<_>>>()?;
        let mut named = Vec::<(String, Value)>::new();
        let mut common = Common::default();
        for (name, value) in kwargs.into_iter().flatten() {
            match name.extract::<String>()?.as_str() {
                "out" if value.is_none() => {}
                "out" => common.out = Some(Value::from_python(&value)?),
                // Parsed here, so that the error can say what the machine lacks.
                "device" if let Ok(name) = value.extract::<String>() => {
                    named.push(("device".into(), Value::Device(name.parse().map_err(raise)?)))
                }
                "requires_grad" => common.requires_grad = value.extract()?,
                name => named.push((name.into(), Value::from_python(&value)?)),
            }
        }
        if let Some((binding, arguments)) =
            self.overloads.iter().find_map(|&one| Some((one, one.bind(&positional, &named)?)))
        {
            return Ok((binding, arguments, common));
        }
        let named = named.iter().map(|(name, value)| format!("{name}={}", value.type_name()));
        let given: Vec<String> = positional.iter().map(|value| value.type_name().into()).chain(named).collect();
        let signatures = self.overloads.iter().map(|binding| format!("\n  ({})", binding.signature().join(", ")));
        let expected = signatures.collect::<String>().replace(" _", " ").replace("[_", "[");
        Err(PyTypeError::new_err(format!("{}: got ({}), but it takes:{expected}", self.name(), given.join(", "))))
    }

    fn run(&self, binding: &Binding, arguments: Arguments, out: Option<Value>) -> Result<Value> {
        if matches!(self.home, Home::InPlace | Home::Reshaping) {
            return self.run_in_place(binding, arguments);
        }
        let result = (binding.body)(arguments)?;
        match out {
            Some(out) => self.write(&out, result),
            None => Ok(result),
        }
    }

    /// Runs an op that returns a new tensor, and puts that into its first argument.
    fn run_in_place(&self, binding: &Binding, arguments: Arguments) -> Result<Value> {
        let Some(object) = arguments[0].as_ref().and_then(Mut::extract) else {
            bail!(Argument, self.name(), "only a tensor can be changed in place");
        };
        let write = Write::begin(&object.0.get().peek()?);
        let result = Tensor::extract(&(binding.body)(arguments)?).expect("an op with an in-place form gives a tensor");
        let object = object.update(|target| {
            if self.home == Home::Reshaping {
                target.recast_as(result);
            } else {
                target.assign(result)?;
                write.end(binding.name, target);
            }
            Ok(())
        })?;
        Ok(object.into_value())
    }

    /// Puts each tensor of a result into the matching one of `out`.
    fn write(&self, out: &Value, result: Value) -> Result<Value> {
        if let (Some(target), Some(tensor)) = (Mut::extract(out), Tensor::extract(&result)) {
            target.update(|target| target.assign(tensor))?;
        } else if let (Some(targets), Some(items)) = (out.items(), result.items())
            && targets.len() == items.len()
        {
            targets.iter().zip(items).try_for_each(|(target, item)| self.write(target, item.clone()).map(drop))?;
        } else {
            bail!(Argument, self.name(), "`out` is a {}, which does not match the result", out.type_name());
        }
        Ok(out.clone())
    }
}
