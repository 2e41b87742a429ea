//! `tapegrad.Generator`.

use pyo3::prelude::*;
use tapegrad_tensor::Generator;

/// A stream of random numbers. It serves every device.
#[pyclass(name = "Generator", module = "tapegrad", frozen)]
pub(crate) struct PyGenerator(pub(crate) Generator);

#[pymethods]
impl PyGenerator {
    #[new]
    #[pyo3(signature = (device = None))]
    fn new(device: Option<Bound<'_, PyAny>>) -> Self {
        let _ = device;
        Self(Generator::new(0))
    }

    /// A negative seed wraps, as in PyTorch.
    fn manual_seed(this: Bound<'_, Self>, seed: i128) -> Bound<'_, Self> {
        this.get().0.manual_seed(seed as u64);
        this
    }

    fn initial_seed(&self) -> u64 {
        self.0.initial_seed()
    }

    fn get_state(&self) -> [u64; 2] {
        self.0.state()
    }

    fn set_state(this: Bound<'_, Self>, state: [u64; 2]) -> Bound<'_, Self> {
        this.get().0.set_state(state);
        this
    }
}
