//! The parameter tree.

mod capture;
mod containers;
mod dry_run;
mod leaves;
mod paths;
mod state;
mod submodules;
mod summary;
mod walk;
mod watch;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use tapegrad_autograd::{Buffer, Gradients, Param};
use tapegrad_tensor::{Destination, Device, Result, Tensor, Tree};

use crate::Forward;

pub use capture::Captured;
pub(crate) use dry_run::current_dry_run;
pub use leaves::{Copies, clone};
pub(crate) use paths::{located, parameters_with_paths};
pub use state::{LoadOptions, LoadReport, OwnState};
pub use submodules::WalkMut;
pub(crate) use submodules::{no_such_path, walk_mut};
pub use walk::{Member, Mode, Treatment, Walk};
pub use watch::report_outputs;
pub(crate) use watch::{OwnAddress, finished, reported};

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
    fn walk_fields(&mut self, _walk: &mut WalkMut<'_>)
    where
        Self: Sized + 'static,
    {
    }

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
        parameters_with_paths(self, "").into_iter().map(|(param, mut paths)| (paths.swap_remove(0), param)).collect()
    }

    /// The values of the parameters that are not frozen, untracked, under their paths.
    fn parameter_tree(&self) -> Result<Tree> {
        let trained = self.named_parameters().into_iter().filter(|(_, param)| !param.is_frozen());
        let value =
            |param: Param| param.placement().map_or_else(|| param.tensor(), |placement| placement.whole(&param));
        trained.map(|(path, param)| Ok((path, value(param)?.detach()))).collect()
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

    /// The path and the name of the type of this module and of each one inside it, parents first.
    #[doc(alias("modules", "children", "named_children"))]
    fn named_modules(&self) -> Vec<(String, &'static str)> {
        let mut found = Vec::new();
        self.visit(&mut |path, member| {
            if let Member::Module(type_name) = member {
                found.push((path.to_owned(), type_name));
            }
        });
        found
    }

    /// A [shared](Self::share) handle on the module at a path, which must be an `L`.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let mut net = nn::TransformerEncoder::new(&nn::TransformerEncoderLayer::new(8, 2)?, 2)?;
    /// net.get_submodule::<nn::Linear>("layers.0.linear1")?.freeze();
    /// assert!(net.layers[0].parameters().iter().any(|param| param.is_frozen()));
    ///
    /// let old = net.set_submodule("layers.1.norm2", nn::LayerNorm::new_with(8, |o| o.bias(false))?)?;
    /// assert!(old.bias.is_some() && net.state_dict()?.get("layers.1.norm2.bias").is_none());
    /// # Ok::<(), Error>(())
    /// ```
    #[track_caller]
    fn get_submodule<L: Module + 'static>(&self, path: &str) -> Result<L>
    where
        Self: Sized + 'static,
    {
        submodules::with_one("get_submodule", &mut self.share(), path, |found: &mut L| found.share())
    }

    /// Replaces the module at a path by another of its type, and returns the old one. To change the type, the place
    /// must hold an [`AnyLayer`](crate::AnyLayer), as each of a `Sequential` does. An optimizer keeps the parameters
    /// that it was given, so make it afterwards.
    #[track_caller]
    fn set_submodule<L: Module + 'static>(&mut self, path: &str, module: L) -> Result<L>
    where
        Self: Sized + 'static,
    {
        submodules::with_one("set_submodule", self, path, |found| std::mem::replace(found, module))
    }

    /// Gives `change` each `L` in this module with its path, to look at, change or replace. It does not look for
    /// further ones inside an `L`.
    ///
    /// ```
    /// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let mut net = nn::sequential![nn::Linear::new(4, 8)?, nn::ReLU::new(), nn::Linear::new(8, 2)?];
    /// net.for_each_submodule(|_path, layer: &mut nn::Linear| layer.weight.update(Tensor::zero_))?;
    /// assert!(net.state_dict()?["2.weight"].allclose(0)?);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("apply"))]
    fn for_each_submodule<L: Module + 'static>(
        &mut self,
        mut change: impl FnMut(&str, &mut L) -> Result<()>,
    ) -> Result<()>
    where
        Self: Sized + 'static,
    {
        submodules::for_each(self, &mut change)
    }

    /// Runs `body`, and also returns what the layers at `paths` returned in it on this thread.
    ///
    /// The outputs are on the tape, so `loss.grad([..])` gives their gradients. Outside `no_grad` that holds in a
    /// frozen model too, for a layer that returns one tensor. A layer of your own must be called through `apply` or by
    /// a container, or call [`report_outputs`].
    ///
    /// ```
    /// # use {tapegrad_autograd::*, tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
    /// let net = nn::sequential![nn::Linear::new(4, 8)?, nn::ReLU::new(), nn::Linear::new(8, 2)?];
    /// let (y, captured) = net.capture(["1"], |net| net.forward(&Tensor::ones([5, 4])?))?;
    /// let [gradient] = y.sum(..)?.grad([&captured["1"]])?;
    /// assert_eq!(gradient.shape(), [5, 8]);
    /// # Ok::<(), Error>(())
    /// ```
    #[doc(alias("register_forward_hook", "register_full_backward_hook"))]
    #[track_caller]
    fn capture<R>(
        &self,
        paths: impl IntoIterator<Item = impl Into<String>>,
        body: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<(R, Captured)>
    where
        Self: Sized,
    {
        capture::capture(self, paths.into_iter().map(Into::into).collect(), || body(self))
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

    /// Runs `body` with the tensors of `state` standing in for the parameters and buffers at their paths, on this
    /// thread only. That makes a model a function of its parameters, for the transforms: `grad(|params|
    /// net.functional_call(params, |net| loss(net)), &net.parameter_tree()?)`.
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
        state::load_file(state::slots(self), path.as_ref())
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

    /// A table of the modules, parameters and quantized weights. Each module shows how many weights it has, and how
    /// much memory those and its buffers take. Equal neighbours in a list are shown once, with the size of one.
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
