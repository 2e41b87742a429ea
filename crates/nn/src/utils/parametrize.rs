//! Computing a parameter from others.

use std::any::Any;
use std::sync::Arc;

use tapegrad_autograd::{Derivation, Param, no_grad};
use tapegrad_tensor::seam::AutocastPause;
use tapegrad_tensor::{Result, Tensor, bail, ensure};

use super::is_training;
use crate::module::{Copies, Walk, no_such_path};
use crate::{Forward, Member, Module};

/// A module that computes a weight from the tensors that are trained in its place. Every layer that implements
/// [`Forward`] is one, whose single original starts as the weight.
pub trait Parametrization: Module + Send + Sync + 'static {
    /// The weight.
    #[track_caller]
    fn weight(&self, originals: &[Tensor]) -> Result<Tensor>;

    /// The originals to start from, which should give the present `weight`.
    #[track_caller]
    fn right_inverse(&self, weight: &Tensor) -> Result<Vec<Tensor>> {
        Ok(vec![weight.clone()])
    }
}

impl<F: Forward + Module + Send + Sync + 'static> Parametrization for F {
    fn weight(&self, originals: &[Tensor]) -> Result<Tensor> {
        self.forward(&originals[0])
    }
}

/// Makes the parameter at `path` in `module` the result of a `parametrization`, and returns the module. If the
/// parameter has one already, the new one is applied to that one's result.
///
/// ```
/// # use {tapegrad_nn::{self as nn, *}, tapegrad_tensor::*};
/// let symmetric = nn::Lambda::new(|w| w.add(w.t()?)?.div(2));
/// let layer = nn::utils::register_parametrization(nn::Linear::new(3, 3)?, "weight", symmetric)?;
/// assert!(layer.weight.tensor()?.equal(layer.weight.tensor()?.t()?)?);
/// assert!(layer.state_dict()?.get("parametrizations.weight.original").is_some());
/// # Ok::<(), Error>(())
/// ```
#[track_caller]
pub fn register_parametrization<M: Module>(module: M, path: &str, parametrization: impl Parametrization) -> Result<M> {
    let op = "register_parametrization";
    Target::find(op, &module, path)?.register(op, parametrization)?;
    Ok(module)
}

/// Makes the parameter at `path` a plain one again, with the value that it has now. An optimizer that was made before
/// has the old parameters, and its next step is an error.
#[doc(alias("remove_weight_norm", "remove_spectral_norm"))]
#[track_caller]
pub fn remove_parametrizations(module: &impl Module, path: &str) -> Result<()> {
    let op = "remove_parametrizations";
    let Target { param, .. } = Target::find(op, module, path)?;
    let Some(chain) = ParametrizationList::of(&param) else { bail!(Argument, op, "{path:?} is not parametrized") };
    let is_frozen = param.is_frozen();
    param.set_derivation(None, chain.settled_value()?)?;
    param.set_frozen(is_frozen);
    let originals = &chain.originals.0;
    originals.iter().try_for_each(|original| original.set_derivation(Some(Arc::new(Removed)), Tensor::zeros(0)?))
}

/// Takes the place of an original that is no longer used. An optimizer that still has it would train nothing.
struct Removed;

impl Derivation for Removed {
    fn value(&self) -> Result<Tensor> {
        bail!(Autograd, "remove_parametrizations", "this parameter was removed; make the optimizer again afterwards")
    }

    fn sources(&self) -> Vec<Param> {
        Vec::new()
    }
}

/// A parameter that is to be parametrized.
pub(super) struct Target {
    param: Param,
    /// The name of the type of the layer that has it.
    pub(super) layer: &'static str,
    is_training: bool,
}

impl Target {
    #[track_caller]
    pub(super) fn find(op: &'static str, module: &dyn Module, path: &str) -> Result<Self> {
        let parent = path.rsplit_once('.').map_or("", |(parent, _)| parent);
        let mut layer = "";
        let mut params = Vec::new();
        Walk::with_parametrized(module, &mut |own, member, _| match member {
            Member::Module(type_name) if own == parent => layer = type_name,
            Member::Param(param) => params.push((own.to_owned(), param.clone())),
            _ => {}
        });
        match params.iter().find(|(own, _)| own == path) {
            Some((_, param)) => Ok(Self { param: param.clone(), layer, is_training: is_training(module) }),
            None => Err(no_such_path(op, path, params.iter().map(|(own, _)| &**own))),
        }
    }

    /// Its present value, untracked.
    #[track_caller]
    pub(super) fn value(&self) -> Result<Tensor> {
        ParametrizationList::of(&self.param)
            .map_or_else(|| Ok(self.param.tensor()?.detach()), |chain| chain.settled_value())
    }

    #[track_caller]
    pub(super) fn register(self, op: &'static str, parametrization: impl Parametrization) -> Result<()> {
        let before = self.value()?;
        let mut chain = match ParametrizationList::of(&self.param) {
            Some(chain) => chain.share(),
            None => {
                ParametrizationList::new(no_grad(|| parametrization.right_inverse(&before))?, self.param.is_frozen())?
            }
        };
        if !self.is_training {
            parametrization.eval();
        }
        chain.steps.push(AnyStep(Box::new(parametrization)));

        let after = chain.settled_value()?;
        ensure!(
            after.is_same_size(&before) && after.dtype() == before.dtype(),
            Shape,
            op,
            "the parametrization turns {} {:?} into {} {:?}",
            before.dtype(),
            before.shape(),
            after.dtype(),
            after.shape()
        );
        self.param.set_derivation(Some(Arc::new(chain)), Tensor::zeros(0)?)
    }
}

/// The tensors that are trained in place of a parameter, and the parametrizations that lead from them to it.
#[derive(Module)]
pub(crate) struct ParametrizationList {
    #[module(flatten)]
    originals: Originals,
    #[module(flatten)]
    steps: Vec<AnyStep>,
}

impl ParametrizationList {
    #[track_caller]
    fn new(originals: Vec<Tensor>, is_frozen: bool) -> Result<Self> {
        let originals = originals.iter().map(|original| Param::new(original.copy()?)).collect::<Result<Vec<_>>>()?;
        originals.iter().for_each(|original| original.set_frozen(is_frozen));
        Ok(Self { originals: Originals(originals), steps: Vec::new() })
    }

    /// The chain that computes `param`, if one does.
    pub(crate) fn of(param: &Param) -> Option<Arc<Self>> {
        (param.derivation()? as Arc<dyn Any + Send + Sync>).downcast().ok()
    }

    /// A new parameter that this chain computes.
    pub(crate) fn into_param(self) -> Result<Param> {
        let param = Param::new(Tensor::zeros(0)?)?;
        param.set_derivation(Some(Arc::new(self)), Tensor::zeros(0)?)?;
        Ok(param)
    }

    /// The value as in evaluation, which changes no state of the parametrizations.
    #[track_caller]
    fn settled_value(&self) -> Result<Tensor> {
        let copy = self.copy()?;
        copy.eval();
        no_grad(|| copy.value())
    }
}

impl Derivation for ParametrizationList {
    fn value(&self) -> Result<Tensor> {
        let _pause = AutocastPause::start();
        let mut tensors = self.originals.0.iter().map(Param::tensor).collect::<Result<Vec<_>>>()?;
        for step in &self.steps {
            tensors = vec![step.0.run(&tensors)?];
        }
        Ok(tensors.swap_remove(0))
    }

    fn sources(&self) -> Vec<Param> {
        self.parameters()
    }
}

/// They are named `original`, or `original0`, `original1` and so on if there are several.
struct Originals(Vec<Param>);

impl Module for Originals {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        match &self.0[..] {
            [only] => walk.field("original", only),
            several => several.iter().enumerate().for_each(|(index, one)| walk.field(&format!("original{index}"), one)),
        }
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        self.0.copy_members(copies).map(Self)
    }
}

struct AnyStep(Box<dyn Step>);

/// A [`Parametrization`] that can be copied without knowing its type.
trait Step: Module + Send + Sync {
    #[track_caller]
    fn run(&self, originals: &[Tensor]) -> Result<Tensor>;

    fn copy_boxed(&self, copies: &mut Copies) -> Result<AnyStep>;
}

impl<P: Parametrization> Step for P {
    fn run(&self, originals: &[Tensor]) -> Result<Tensor> {
        self.weight(originals)
    }

    fn copy_boxed(&self, copies: &mut Copies) -> Result<AnyStep> {
        Ok(AnyStep(Box::new(self.copy_members(copies)?)))
    }
}

impl Module for AnyStep {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        self.0.walk_members(walk);
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        self.0.copy_boxed(copies)
    }
}
