//! Layers that map one tensor to another.

use tapegrad_tensor::seam::Sealed;
use tapegrad_tensor::{Result, Tensor};

use crate::module::reported;

/// A computation from one tensor to one tensor. A model with another signature has a plain method instead.
pub trait Forward {
    /// Computes the output.
    fn forward(&self, x: &Tensor) -> Result<Tensor>;
}

impl<F: Forward + ?Sized> Forward for &F {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        reported(&**self, (**self).forward(x))
    }
}

impl<F: Forward + ?Sized> Forward for Box<F> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        reported(&**self, (**self).forward(x))
    }
}

/// `None` passes its input through.
impl<F: Forward> Forward for Option<F> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        match self {
            Some(layer) => reported(layer, layer.forward(x)),
            None => Ok(x.clone()),
        }
    }
}

/// The layers one after another.
impl<F: Forward> Forward for Vec<F> {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for (index, layer) in self.iter().enumerate() {
            x = reported(layer, layer.forward(&x)).map_err(|error| error.within(format_args!("layer {index}")))?;
        }
        Ok(x)
    }
}

/// Lets layers be chained in the order in which they run: `x.apply(&conv)?.relu()?.apply(&head)`.
pub trait Apply: Sealed {
    /// `layer.forward(self)`. An error names the layer.
    #[track_caller]
    fn apply<F: Forward + ?Sized>(&self, layer: &F) -> Result<Tensor>;
}

impl Apply for Tensor {
    fn apply<F: Forward + ?Sized>(&self, layer: &F) -> Result<Tensor> {
        reported(layer, layer.forward(self)).map_err(|error| error.within(without_paths(std::any::type_name::<F>())))
    }
}

/// `Vec<Linear>` for `alloc::vec::Vec<tapegrad_nn::layers::Linear>`.
pub(crate) fn without_paths(type_name: &str) -> String {
    type_name.split_inclusive(['<', ',', '&']).filter_map(|path| path.rsplit("::").next()).collect()
}
