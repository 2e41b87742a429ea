//! The parameter tree.

mod containers;
mod dry_run;
mod leaves;
mod state;
mod summary;
mod walk;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tapegrad_autograd::{Buffer, Gradients, Param};
use tapegrad_tensor::{Destination, Device, Result, Tensor, Tree};

use crate::Forward;

pub use dry_run::report_outputs;
pub(crate) use dry_run::{OwnAddress, current_dry_run, reported};
pub use leaves::{Copies, clone};
pub use state::{LoadOptions, LoadReport};
pub use walk::{Member, Mode, Treatment, Walk};

/// A tree of parameters and buffers. Implement it with [`#[derive(Module)]`](macro@crate::Module).
///
/// It says nothing of how a model computes: that is [`Forward`], or a method of your own.
/// A `Param` that is reached by several paths is *tied*: it is listed once, under its first path, and stays tied.
///
/// Cloning a module [copies](Self::copy) it, so `vec![layer; 3]` is three layers that start out equal, and
/// `net.clone()` is a snapshot. To use one module in two places, [`share`](Self::share) it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Module`",
    note = "derive `Module` for it, or mark the field `#[module(skip)]`; a `Tensor` belongs in a `Param` or a `Buffer`"
)]
pub trait Module {
    #[doc(hidden)]
    fn walk_members(&self, walk: &mut Walk<'_>);

    #[doc(hidden)]
    fn copy_members(&self, copies: &mut Copies) -> Result<Self>
    where
        Self: Sized;

    /// Shows `visitor` each [`Member`] with its dotted path, parents first and in the order of declaration.
    /// A tied one is shown under each of its paths.
    fn visit(&self, visitor: &mut dyn FnMut(&str, Member<'_>)) {
        self.walk_members(&mut Walk::new(&mut |path, member, _| visitor(path, member)));
    }

    /// The parameters, frozen ones too, for an optimizer.
    fn parameters(&self) -> Vec<Param> {
        self.named_parameters().into_iter().map(|(_, param)| param).collect()
    }

    /// The parameters with their paths.
    fn named_parameters(&self) -> Vec<(String, Param)> {
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        self.visit(&mut |path, member| match member {
            Member::Param(param) if seen.insert(param.id()) => found.push((path.to_owned(), param.clone())),
            _ => {}
        });
        found
    }

    /// The values of the parameters that are not frozen, untracked, under their paths.
    fn parameter_tree(&self) -> Result<Tree> {
        let trained = self.named_parameters().into_iter().filter(|(_, param)| !param.is_frozen());
        trained.map(|(path, param)| Ok((path, param.tensor()?.detach()))).collect()
    }

    /// The buffers with their paths.
    fn named_buffers(&self) -> Vec<(String, Buffer)> {
        let mut seen = HashSet::new();
        let mut found = Vec::new();
        self.visit(&mut |path, member| match member {
            Member::Buffer(buffer) if seen.insert(buffer.id()) => found.push((path.to_owned(), buffer.clone())),
            _ => {}
        });
        found
    }

    /// The gradients of those parameters that have one, under their paths.
    fn named_gradients(&self, gradients: &Gradients) -> Tree {
        self.named_parameters().into_iter().filter_map(|(path, param)| Some((path, gradients.get(param)?))).collect()
    }

    /// The current parameters, buffers and quantized blocks. Changing the tree does not change the module, nor the
    /// reverse.
    #[track_caller]
    fn state_dict(&self) -> Result<Tree> {
        state::state_dict(state::slots(self))
    }

    /// Takes each of its tensors from `state`, converted to the dtype and device that it has here. A missing
    /// or unexpected key, or another shape, is an error, which leaves the module as it was.
    #[track_caller]
    fn load_state_dict(&self, state: &Tree) -> Result<()> {
        state::load(state::slots(self), state, Default::default()).map(drop)
    }

    /// [`load_state_dict`](Self::load_state_dict) with options. With `strict(false)` it allows missing and unexpected
    /// keys, and reports them.
    #[track_caller]
    fn load_state_dict_with(&self, state: &Tree, options: impl FnOnce(LoadOptions) -> LoadOptions) -> Result<LoadReport>
    where
        Self: Sized,
    {
        state::load(state::slots(self), state, options(Default::default()))
    }

    /// Runs `body` with the tensors of `state` standing in for the parameters and buffers at their paths, on this thread
    /// only. That makes a model a function of its parameters, for the transforms:
    /// `grad(|params| net.functional_call(params, |net| loss(net)), &net.parameter_tree()?)`.
    #[track_caller]
    fn functional_call<R>(&self, state: &Tree, body: impl FnOnce(&Self) -> Result<R>) -> Result<R>
    where
        Self: Sized,
    {
        tapegrad_autograd::substitute(state::substitutes(state::slots(self), state)?, || body(self))
    }

    /// Writes the state dict as safetensors. The file is replaced whole or not at all.
    #[track_caller]
    fn save(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        tapegrad_io::save(path, &self.state_dict()?)
    }

    /// Loads a state dict from any file that `io::load` reads, such as safetensors or PyTorch's `.pt`.
    #[track_caller]
    fn load(&self, path: impl AsRef<Path>) -> Result<()>
    where
        Self: Sized,
    {
        let path = path.as_ref();
        self.load_state_dict(&tapegrad_io::load(path)?).map_err(|error| error.within(path.display()))
    }

    /// Moves its tensors to a device, converts the floating-point ones to a dtype, or both. Quantized ones keep their
    /// format. The parameters stay the same `Param`s, so an optimizer that holds them goes on working.
    #[track_caller]
    fn to(self, destination: impl Destination) -> Result<Self>
    where
        Self: Sized,
    {
        let (device, dtype) = destination.device_and_dtype();
        state::convert(state::slots(&self), device, dtype)?;
        Ok(self)
    }

    /// An independent module with equal parameters, such as a target network. Weights that are tied within it are tied
    /// within the copy. It costs no memory until one of the two changes.
    #[doc(alias("deepcopy"))]
    fn copy(&self) -> Result<Self>
    where
        Self: Sized,
    {
        self.copy_members(&mut Copies::Independent(HashMap::new()))
    }

    /// A second handle on this module: the two have the same parameters, buffers and mode, so training or loading one
    /// changes both.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let layer = nn::Linear::new(2, 2)?;
    /// let shared = layer.share();
    /// let snapshot = layer.clone();
    /// layer.weight.update(|weight| weight.fill_(7))?;
    /// assert!(shared.weight.tensor()?.allclose(7)?);
    /// assert!(!snapshot.weight.tensor()?.allclose(7)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[must_use]
    fn share(&self) -> Self
    where
        Self: Sized,
    {
        self.copy_members(&mut Copies::Shared).expect("sharing reads no tensor, so it cannot fail")
    }

    /// Switches dropout and batch statistics on, as they are in a new module.
    fn train(&self) {
        self.set_training(true);
    }

    /// Switches dropout and batch statistics off. It does not stop recording: that is `no_grad`.
    fn eval(&self) {
        self.set_training(false);
    }

    /// Acts as [`train`](Self::train) if `training` is true, and otherwise as [`eval`](Self::eval).
    fn set_training(&self, training: bool) {
        self.visit(&mut |_, member| {
            if let Member::Mode(mode) = member {
                mode.set(training);
            }
        });
    }

    /// Stops the training of every parameter.
    fn freeze(&self) {
        self.parameters().iter().for_each(|param| param.set_frozen(true));
    }

    /// Undoes [`freeze`](Self::freeze).
    fn unfreeze(&self) {
        self.parameters().iter().for_each(|param| param.set_frozen(false));
    }

    /// A table of the modules, parameters and quantized weights, with their shapes and counts.
    fn summary(&self) -> Result<String> {
        summary::summary(self, &Default::default())
    }

    /// The [`summary`](Self::summary), with the shape of each layer's output for an input such as `x`.
    ///
    /// A copy of the module runs on the [meta device](Device::meta), so nothing is computed and the module does not
    /// change. Only the shape and the dtype of `x` matter. A layer of your own shows its shape if `apply` or a
    /// container calls it, or if it calls [`report_outputs`].
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let net = nn::sequential![nn::Conv2d::new(3, 8, 3)?, nn::MaxPool2d::new(2)];
    /// let table = net.summary_for(&Tensor::zeros([1, 3, 32, 32])?)?;
    /// assert!(table.contains("Conv2d -> [1, 8, 30, 30]"));
    /// assert!(table.contains("MaxPool2d -> [1, 8, 15, 15]"));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    fn summary_for(&self, x: &Tensor) -> Result<String>
    where
        Self: Forward + Sized,
    {
        let x = x.to(Device::meta())?;
        let caller = std::panic::Location::caller();
        self.summary_running(|module| reported(module, module.forward(&x)))
            .map_err(|error| error.blame("summary_for", caller))
    }

    /// [`summary_for`](Self::summary_for) for a model with any other signature. `run` is given the copy on the meta
    /// device, and calls it. A tensor on another device follows the copy there as soon as the two meet in an op.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let x = Tensor::zeros([5, 3, 4])?;
    /// let table = nn::GRU::new(4, 8)?.summary_running(|gru| gru.forward(&x))?;
    /// assert!(table.contains("GRU -> [5, 3, 8], [1, 3, 8]"));
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    fn summary_running<R>(&self, run: impl FnOnce(&Self) -> Result<R>) -> Result<String>
    where
        Self: Sized,
    {
        let on_meta = self.copy()?.to(Device::meta())?;
        let reports = dry_run::dry_run(|| run(&on_meta).map(drop))?;
        summary::summary(&on_meta, &reports)
    }
}
