//! Reading and writing all of a module's tensors.

use std::collections::{HashMap, HashSet};

use tapegrad_autograd::{Buffer, Param};
use tapegrad_tensor::seam::{arranged, order};
use tapegrad_tensor::{DType, Device, Result, Tensor, Tree, bail, ensure, options};

use super::{Member, Module, Walk};

options! {
    /// The options of [`Module::load_state_dict_with`].
    LoadOptions {
        /// Whether a missing or an unexpected key is an error. Another shape always is.
        strict: bool = true,
    }
}

/// The keys that did not match in a lenient load.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// The module's tensors that the state lacked. They keep their values.
    pub missing_keys: Vec<String>,
    /// The state's tensors that the module has no place for.
    pub unexpected_keys: Vec<String>,
}

/// One parameter or buffer.
pub(super) struct Slot {
    id: usize,
    holder: Holder,
    /// Its keys in a state dict: several if it is tied, and none if it is unsaved.
    keys: Vec<String>,
}

enum Holder {
    Param(Param),
    Buffer(Buffer),
}

impl Slot {
    fn get(&self) -> Result<Tensor> {
        match &self.holder {
            Holder::Param(param) => Ok(param.tensor()?.detach()),
            Holder::Buffer(buffer) => buffer.tensor(),
        }
    }

    fn set(&self, value: Tensor) -> Result<()> {
        let replace = |tensor: &mut Tensor| {
            *tensor = value;
            Ok(())
        };
        match &self.holder {
            Holder::Param(param) => param.update(replace),
            Holder::Buffer(buffer) => buffer.update(replace),
        }
    }
}

pub(super) fn slots(module: &(impl Module + ?Sized)) -> Vec<Slot> {
    let (mut slots, mut positions) = (Vec::<Slot>::new(), HashMap::new());
    module.walk_members(&mut Walk::new(&mut |path, member, saved| {
        let (id, holder) = match member {
            Member::Param(param) => (param.id(), Holder::Param(param.clone())),
            Member::Buffer(buffer) => (buffer.id(), Holder::Buffer(buffer.clone())),
            Member::Module(_) | Member::Mode(_) => return,
        };
        let position = *positions.entry(id).or_insert_with(|| {
            slots.push(Slot { id, holder, keys: Vec::new() });
            slots.len() - 1
        });
        slots[position].keys.extend(saved.then(|| path.to_owned()));
    }));
    slots
}

#[track_caller]
pub(super) fn state_dict(slots: Vec<Slot>) -> Result<Tree> {
    let mut state = Tree::new();
    for slot in &slots {
        if let Some(key) = slot.keys.first() {
            ensure!(state.get(key).is_none(), Argument, "state_dict", "two of the module's tensors are named {key:?}");
            state.extend([(key, slot.get()?)]);
        }
    }
    Ok(state)
}

#[track_caller]
pub(super) fn load(slots: Vec<Slot>, state: &Tree, options: LoadOptions) -> Result<LoadReport> {
    const OP: &str = "load_state_dict";
    let known: HashSet<&str> = slots.iter().flat_map(|slot| &slot.keys).map(String::as_str).collect();
    let is_missing = |slot: &&Slot| slot.keys.iter().all(|key| state.get(key).is_none());
    let report = LoadReport {
        missing_keys: slots.iter().filter(is_missing).filter_map(|slot| slot.keys.first().cloned()).collect(),
        unexpected_keys: state.paths().filter(|path| !known.contains(path)).map(Into::into).collect(),
    };
    if options.strict && report != LoadReport::default() {
        let (missing, unexpected) = (abridge(&report.missing_keys), abridge(&report.unexpected_keys));
        bail!(Index, OP, "missing keys: {missing}; unexpected keys: {unexpected}");
    }

    // Everything that can fail comes before the first change.
    let mut changes = Vec::new();
    for slot in &slots {
        let mut given = slot.keys.iter().filter_map(|key| Some((key, state.get(key)?)));
        let (Some((key, value)), own) = (given.next(), slot.get()?) else { continue };
        let (found, wanted) = (value.shape(), own.shape());
        ensure!(found == wanted, Shape, OP, "{key:?} has shape {found:?}, but the module's has {wanted:?}");
        let (found, wanted) = (value.dtype(), own.dtype());
        ensure!(found.can_cast(wanted), DType, OP, "{key:?} is {found}, but the module's is {wanted}");
        for (other_key, other) in given {
            let same = value.is_same_size(other) && value.eq(other)?.logical_or(value.isnan()?)?.all(..)?.item()?;
            ensure!(same, Argument, OP, "{key:?} and {other_key:?} differ, but the module ties them");
        }
        changes.push((slot, arranged(&value.detach().to(&own)?, &order(&own))?));
    }
    changes.into_iter().try_for_each(|(slot, value)| slot.set(value))?;
    Ok(report)
}

/// The id of the parameter or buffer that each tensor of `state` stands in for.
#[track_caller]
pub(super) fn substitutes(slots: Vec<Slot>, state: &Tree) -> Result<Vec<(usize, Tensor)>> {
    let by_key: HashMap<&str, &Slot> =
        slots.iter().flat_map(|slot| slot.keys.iter().map(move |key| (&**key, slot))).collect();
    let mut substitutes = Vec::new();
    for (key, value) in state.iter() {
        let Some(slot) = by_key.get(key) else { bail!(Index, "functional_call", "the module has no tensor {key:?}") };
        substitutes.push((slot.id, value.clone()));
    }
    Ok(substitutes)
}

fn abridge(keys: &[String]) -> String {
    const SHOWN: usize = 8;
    match keys.len() {
        0 => "none".into(),
        1..=SHOWN => keys.join(", "),
        count => format!("{} and {} more", keys[..SHOWN].join(", "), count - SHOWN),
    }
}

#[track_caller]
pub(super) fn convert(slots: Vec<Slot>, device: Option<Device>, dtype: Option<DType>) -> Result<()> {
    if let Some(dtype) = dtype.filter(|dtype| !dtype.is_inexact()) {
        bail!(DType, "to", "a module's parameters cannot be {dtype}");
    }
    let mut converted = Vec::new();
    for slot in &slots {
        let value = slot.get()?;
        let dtype = match dtype {
            Some(dtype) if value.is_complex() => dtype.to_complex(),
            Some(dtype) if value.is_floating_point() => dtype,
            _ => value.dtype(),
        };
        converted.push(value.to((device.clone().unwrap_or_else(|| value.device()), dtype))?);
    }
    slots.iter().zip(converted).try_for_each(|(slot, value)| slot.set(value))
}
