//! Reading and writing all of a module's tensors.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use tapegrad_autograd::{Buffer, Param, Placement};
use tapegrad_tensor::seam::{arranged, order};
use tapegrad_tensor::{DType, Device, QTensor, Result, Tensor, Tree, bail, ensure, options};

use super::{Member, Module, Treatment, Walk, parameters_with_paths};
use crate::utils::older_key;

const LOAD: &str = "load_state_dict";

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

/// One parameter, buffer or quantized tensor.
pub(super) struct Slot {
    id: usize,
    holder: Holder,
    /// Its keys in a state dict: several if it is tied or has an older name, and none if it is unsaved. The first is
    /// written.
    keys: Vec<String>,
    treatments: Vec<Treatment>,
}

enum Holder {
    Param(Param),
    Buffer(Buffer),
    Quantized(QTensor),
}

/// What a state has of a sharded parameter.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    Whole,
    OwnSlice,
}

impl Slot {
    fn placement(&self) -> Option<Arc<dyn Placement>> {
        if let Holder::Param(param) = &self.holder { param.placement() } else { None }
    }

    /// Its tensor as a state has it.
    fn saved(&self, extent: Extent) -> Result<Tensor> {
        match (&self.holder, self.placement()) {
            (Holder::Param(slice), Some(placement)) if extent == Extent::Whole => placement.whole(slice),
            _ => self.get(),
        }
    }

    /// Its tensor as it is stored.
    fn get(&self) -> Result<Tensor> {
        match &self.holder {
            Holder::Param(param) => Ok(param.tensor()?.detach()),
            Holder::Buffer(buffer) => buffer.tensor(),
            Holder::Quantized(weight) => Ok(weight.blocks()),
        }
    }

    fn set(&self, value: Tensor) -> Result<()> {
        let replace = |tensor: &mut Tensor| {
            *tensor = value.clone();
            Ok(())
        };
        match &self.holder {
            Holder::Param(param) => param.update(replace),
            Holder::Buffer(buffer) => buffer.update(replace),
            Holder::Quantized(weight) => weight.replace_blocks(value),
        }
    }

    fn has(&self, treatment: Treatment) -> bool {
        self.treatments.contains(&treatment)
    }

    /// `value`, which a state holds under `key`, with the dtype, device and layout of this slot's own tensor.
    #[track_caller]
    fn fitted(&self, key: &str, value: &Tensor, extent: Extent) -> Result<Tensor> {
        let own = self.saved(extent)?;
        let mut value = value.detach();
        ensure!(
            value.is_same_size(&own),
            Shape,
            LOAD,
            "{key:?} has shape {:?}, but the module's has {:?}",
            value.shape(),
            own.shape()
        );
        if self.has(Treatment::Counter) && value.is_floating_point() {
            // Tools that convert or average a whole checkpoint leave a count as a float, and in f16 as infinity.
            value = value.nan_to_num()?.to(own.dtype())?;
        }
        let fits = match self.holder {
            Holder::Quantized(_) => value.dtype() == own.dtype(),
            Holder::Param(_) | Holder::Buffer(_) => value.dtype().can_cast(own.dtype()),
        };
        ensure!(fits, DType, LOAD, "{key:?} is {}, but the module's is {}", value.dtype(), own.dtype());
        if let Some(placement) = self.placement().filter(|_| extent == Extent::Whole) {
            value = placement.cut(&value)?;
        }
        arranged(&value.to(&own)?, &order(&own))
    }
}

pub(super) fn slots(module: &(impl Module + ?Sized)) -> Vec<Slot> {
    // Each parameter learns its path, for messages.
    parameters_with_paths(module, "");
    let mut slots = Vec::<Slot>::new();
    let mut positions = HashMap::new();
    module.walk_members(&mut Walk::new(&mut |path, member, treatments| {
        let (id, holder) = match member {
            Member::Param(param) => (param.id(), Holder::Param(param.clone())),
            Member::Buffer(buffer) => (buffer.id(), Holder::Buffer(buffer.clone())),
            Member::Quantized(weight) => (weight.id(), Holder::Quantized(weight.share_blocks())),
            Member::Module(_) | Member::Mode(_) => return,
        };
        let position = *positions.entry(id).or_insert_with(|| {
            slots.push(Slot { id, holder, keys: Vec::new(), treatments: Vec::new() });
            slots.len() - 1
        });
        let slot = &mut slots[position];
        slot.treatments.extend(treatments);
        if !treatments.contains(&Treatment::Unsaved) {
            slot.keys.push(key(path, member));
            slot.keys.extend(older_key(path));
        }
    }));
    slots
}

/// A member's key in a state dict. That of quantized blocks ends in their format, since their size does not tell it.
fn key(path: &str, member: Member<'_>) -> String {
    match member {
        Member::Quantized(weight) if path.is_empty() => weight.format().to_string(),
        Member::Quantized(weight) => format!("{path}.{}", weight.format()),
        _ => path.to_owned(),
    }
}

#[track_caller]
pub(super) fn state_dict(slots: Vec<Slot>) -> Result<Tree> {
    saved(slots, Extent::Whole)
}

#[track_caller]
fn saved(slots: Vec<Slot>, extent: Extent) -> Result<Tree> {
    let mut state = Tree::new();
    for slot in &slots {
        if let Some(key) = slot.keys.first() {
            ensure!(state.get(key).is_none(), Argument, "state_dict", "two of the module's tensors are named {key:?}");
            state.extend([(key, slot.saved(extent)?)]);
        }
    }
    Ok(state)
}

#[track_caller]
pub(super) fn load(slots: Vec<Slot>, state: &Tree, options: LoadOptions) -> Result<LoadReport> {
    restore(slots, state, options, Extent::Whole)
}

/// Of a sharded parameter, it reads only this rank's rows.
#[track_caller]
pub(super) fn load_file(slots: Vec<Slot>, path: &Path) -> Result<()> {
    let placements = placements_of(&slots);
    let state = if placements.is_empty() { tapegrad_io::load(path)? } else { own_slices(path, &placements)? };
    restore(slots, &state, Default::default(), Extent::OwnSlice).map(drop).map_err(|error| error.within(path.display()))
}

#[track_caller]
fn own_slices(path: &Path, placements: &HashMap<String, Arc<dyn Placement>>) -> Result<Tree> {
    let mut file = tapegrad_io::Reader::open(path)?;
    let mut state = Tree::new();
    for key in Vec::from_iter(file.names().map(String::from)) {
        let Some(placement) = placements.get(&key) else {
            state.extend([(&key, file.read(&key)?)]);
            continue;
        };
        let shape = file.shape(&key)?;
        let own = placement.whole_shape();
        ensure!(
            shape == own,
            Shape,
            LOAD,
            "{}: {key:?} has shape {shape:?}, but the module's has {own:?}",
            path.display()
        );
        state.extend([(&key, file.read_rows(&key, placement.rows())?)]);
    }
    Ok(state)
}

fn placements_of(slots: &[Slot]) -> HashMap<String, Arc<dyn Placement>> {
    let sharded = slots.iter().filter_map(|slot| Some((slot, slot.placement()?)));
    sharded
        .flat_map(|(slot, placement)| slot.keys.iter().map(move |key| (key.clone(), Arc::clone(&placement))))
        .collect()
}

/// A module's state as one rank stores it, with slices for its sharded parameters. It serves checkpoints.
#[doc(hidden)]
pub struct OwnState<'a>(pub &'a dyn Module);

impl OwnState<'_> {
    /// Where each slice lies, by its key.
    pub fn placements(&self) -> HashMap<String, Arc<dyn Placement>> {
        placements_of(&slots(self.0))
    }

    /// As [`Module::state_dict`].
    #[track_caller]
    pub fn get(&self) -> Result<Tree> {
        saved(slots(self.0), Extent::OwnSlice)
    }

    /// As [`Module::load_state_dict`].
    #[track_caller]
    pub fn set(&self, state: &Tree) -> Result<()> {
        restore(slots(self.0), state, Default::default(), Extent::OwnSlice).map(drop)
    }
}

#[track_caller]
fn restore(slots: Vec<Slot>, state: &Tree, options: LoadOptions, extent: Extent) -> Result<LoadReport> {
    let known: HashSet<&str> = slots.iter().flat_map(|slot| &slot.keys).map(String::as_str).collect();
    let is_missing =
        |slot: &&Slot| !slot.has(Treatment::Counter) && slot.keys.iter().all(|key| state.get(key).is_none());
    let report = LoadReport {
        missing_keys: slots.iter().filter(is_missing).filter_map(|slot| slot.keys.first().cloned()).collect(),
        unexpected_keys: state.paths().filter(|path| !known.contains(path)).map(Into::into).collect(),
    };
    if options.strict && report != LoadReport::default() {
        let missing = abridge(&report.missing_keys);
        let unexpected = abridge(&report.unexpected_keys);
        bail!(Index, LOAD, "missing keys: {missing}; unexpected keys: {unexpected}");
    }

    // Everything that can fail comes before the first change.
    let mut changes = Vec::new();
    for slot in &slots {
        let mut given = slot.keys.iter().filter_map(|key| Some((key, state.get(key)?)));
        let Some((key, value)) = given.next() else { continue };
        changes.push((slot, slot.fitted(key, value, extent)?));
        for (other_key, other) in given {
            let same = value.is_same_size(other) && value.eq(other)?.logical_or(value.isnan()?)?.all(..)?.item()?;
            ensure!(same, Argument, LOAD, "{key:?} and {other_key:?} differ, but the module ties them");
        }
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
        ensure!(
            slot.placement().is_none(),
            Argument,
            "functional_call",
            "{key:?} is sharded, so nothing can stand in for it"
        );
        if let Holder::Quantized(weight) = &slot.holder {
            let is_own = weight.blocks().equal(value)?;
            ensure!(is_own, Argument, "functional_call", "{key:?} is quantized, so nothing else can stand in for it");
        } else {
            substitutes.push((slot.id, value.clone()));
        }
    }
    Ok(substitutes)
}

pub(super) fn abridge(keys: &[String]) -> String {
    /// Enough to show a pattern, such as a wrong prefix, in a message of a few lines.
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
            Some(dtype) if value.is_floating_point() && slot.has(Treatment::FullPrecision) => dtype.promote(DType::F32),
            Some(dtype) if value.is_complex() => dtype.to_complex(),
            Some(dtype) if value.is_floating_point() => dtype,
            _ => value.dtype(),
        };
        converted.push(value.to((device.clone().unwrap_or_else(|| value.device()), dtype))?);
    }
    slots.iter().zip(converted).try_for_each(|(slot, value)| slot.set(value))
}
