//! Function transforms, as in `torch.func`. They nest in any order, and inside the ambient tape.
//!
//! Each takes a function and its argument, which is any [`Tensors`](crate::Tensors). What the function captures is
//! held constant. `Module::functional_call` makes a model a function of its parameters.
//!
//! ```
//! # use {tapegrad_autograd::func::*, tapegrad_tensor::*};
//! let weight = Tensor::new([1.0, 2.0])?;
//! let samples = Tensor::new([[1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])?;
//! let per_sample = vmap(|x| grad(|w| w.dot(x)?.square(), &weight), &samples)?;
//! assert_eq!(per_sample.to_vec::<f64>()?, [2.0, 0.0, 0.0, 4.0, 6.0, 6.0]);
//! # Ok::<(), Error>(())
//! ```

mod batching;
mod forward;
mod jacobian;
pub(crate) mod reverse;
pub(crate) mod vmap;

pub use forward::jvp;
pub use jacobian::{hessian, hvp, jacfwd, jacrev};
pub use reverse::{Pullback, grad, value_and_grad, vjp};
pub use vmap::{Randomness, VmapOptions, vmap, vmap_with};
