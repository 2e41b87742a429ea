//! The native module of the `tapegrad` Python package.
//!
//! Ops are lines of the tables in `ops`. A call converts its arguments to plain `Value`s, picks
//! the first line whose signature they fit, and runs it with the interpreter's lock released.

mod argument;
mod autograd;
mod binding;
mod dlpack;
mod func;
mod function;
mod generator;
mod kinds;
mod ops;
mod outcome;
mod quantized;
mod tensor;
mod value;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use binding::Home;

/// The functions of one of the package's submodules.
#[pyfunction]
fn _namespace<'py>(py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyDict>> {
    let functions = PyDict::new(py);
    for &home in Home::SUBMODULES.iter().filter(|home| home.name() == name) {
        function::functions(home).try_for_each(|function| functions.set_item(function.name(), function))?;
    }
    Ok(functions)
}

/// Every binding's home, name, parameters and result type, from which the type stubs are written.
#[pyfunction]
fn _signatures() -> Vec<(&'static str, String, Vec<String>, String)> {
    let homes =
        [Home::Top, Home::Method, Home::InPlace, Home::Reshaping, Home::Property].into_iter().chain(Home::SUBMODULES);
    let mut signatures = Vec::new();
    for function in homes.flat_map(function::functions) {
        let home = if function.home == Home::Property { "property" } else { function.home.name() };
        signatures
            .extend(function.overloads.iter().map(|one| (home, function.name(), one.signature(), (one.returns)())));
    }
    signatures
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<tensor::PyTensor>()?;
    module.add_class::<generator::PyGenerator>()?;
    module.add_class::<quantized::PyQTensor>()?;
    kinds::register(module)?;
    autograd::register(module)?;
    func::register(module)?;
    module.setattr("_namespace", wrap_pyfunction!(_namespace, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::from_dlpack, module)?)?;
    module.setattr("_signatures", wrap_pyfunction!(_signatures, module)?)?;
    module.setattr("_from_bytes", wrap_pyfunction!(tensor::_from_bytes, module)?)?;
    function::functions(Home::Top).try_for_each(|function| module.add(function.name(), function))?;

    let class = module.py().get_type::<tensor::PyTensor>();
    for function in [Home::Method, Home::InPlace, Home::Reshaping].into_iter().flat_map(function::functions) {
        class.setattr(function.name(), function)?;
    }
    let property = module.py().import("builtins")?.getattr("property")?;
    function::functions(Home::Property).try_for_each(|getter| class.setattr(getter.name(), property.call1((getter,))?))
}
