//! Turning the views that a pickle describes into tensors.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{HashMap, HashSet};
use std::io::Read;

use tapegrad_tensor::seam::core::Layout;
use tapegrad_tensor::seam::host_array;
use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{Result, Tensor};

use super::ndarray::Inline;
use crate::encoding::{ByteOrder, Encoding};
use crate::entry::{Entries, Entry};
use crate::fault::{damaged, in_part, require};
use crate::input::{Input, byte_count};
use crate::limits::Budget;

/// A tensor whose elements have not been read.
#[derive(PartialEq)]
pub(super) struct View<'a> {
    pub(super) storage: Storage<'a>,
    pub(super) layout: Layout,
}

/// Some bytes, and the values that they stand for. Views with equal storages share their memory.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Storage<'a> {
    pub(super) place: Place<'a>,
    pub(super) encoding: Encoding,
    /// PyTorch conjugates and negates lazily, by setting a flag on a view.
    pub(super) is_conjugated: bool,
    pub(super) is_negated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place<'a> {
    /// Beside the pickle, under a key.
    Beside(&'a str),
    /// In the pickle, as a NumPy array's bytes are.
    Inside(Inline<'a>),
}

/// What lies beside a pickle.
pub(super) trait Storages {
    /// The bytes in a storage, if there is one with this key.
    fn size(&self, key: &str) -> Option<u64>;

    /// The elements of a storage that exists.
    fn read(&mut self, key: &str, encoding: Encoding) -> Result<Entry<Array>>;
}

/// Reads `size` bytes as one vector.
pub(super) fn read_storage(
    input: &mut Input<impl Read>,
    size: u64,
    encoding: Encoding,
    order: ByteOrder,
) -> Result<Entry<Array>> {
    let element_size = encoding.carrier().size() as u64;
    let count = size / element_size;
    let elements = encoding.read(input, &[count.try_into().unwrap_or(usize::MAX)], order)?;
    // An untyped storage may end in part of an element.
    input.bytes(size % element_size)?;
    Ok(elements)
}

pub(super) fn read_views(views: Entries<View<'_>>, file: &mut dyn Storages, budget: &mut Budget) -> Result<Entries> {
    reserve(&views, file, budget)?;
    let mut loaded = HashMap::new();
    let read_view = |view: View<'_>, elements: &Entry<Array>| match elements {
        Ok(elements) => take_view(elements, view.layout, budget).map(|array| Ok(array.into())),
        Err(unsupported) => Ok(Err(unsupported.clone())),
    };
    let mut tensors = Entries::with_capacity(views.len());
    for (name, view) in views {
        let tensor = match view {
            Ok(view) => match loaded.entry(view.storage) {
                Occupied(elements) => read_view(view, elements.get()),
                Vacant(slot) => view.storage.load(file).and_then(|elements| read_view(view, slot.insert(elements))),
            },
            Err(unsupported) => Ok(Err(unsupported)),
        };
        let tensor = tensor.map_err(|error| in_part(&name, error))?;
        tensors.push((name, tensor));
    }
    Ok(tensors)
}

/// Refuses a bomb by its declared sizes, before any of it is unpacked.
fn reserve(views: &Entries<View<'_>>, file: &dyn Storages, budget: &mut Budget) -> Result<()> {
    let mut counted = HashSet::new();
    for (name, view) in views {
        let Some(view) = view.as_ref().ok().filter(|view| counted.insert(view.storage)) else { continue };
        let size = match view.storage.place {
            Place::Beside(key) => file.size(key).ok_or_else(|| damaged("its storage is missing")),
            Place::Inside(inline) => Ok(inline.most_bytes()),
        };
        size.and_then(|size| budget.spend(size)).map_err(|error| in_part(name, error))?;
    }
    Ok(())
}

impl Storage<'_> {
    fn load(self, file: &mut dyn Storages) -> Result<Entry<Array>> {
        let stored = match self.place {
            Place::Beside(key) => file.read(key, self.encoding)?,
            Place::Inside(inline) => inline.read(self.encoding)?,
        };
        let Ok(elements) = stored else { return Ok(stored) };
        let mut values = Tensor::from(elements);
        if self.is_conjugated {
            values = values.conj()?;
        }
        if self.is_negated {
            values = values.neg()?;
        }
        Ok(Ok(host_array("load", &values)?.contiguous()?))
    }
}

fn take_view(elements: &Array, mut layout: Layout, budget: &Budget) -> Result<Array> {
    // A zero stride lets a small storage stand for any size.
    budget.check(byte_count(elements.dtype, &layout.shape)? as u64)?;
    if layout.shape.contains(&0) {
        return Ok(Array::empty(elements.dtype, &layout.shape)?);
    }
    let mut last = layout.offset;
    for (&size, stride) in layout.shape.iter().zip(layout.strides.iter_mut()) {
        // The stride of a dimension of size 1 may be anything, even enough to overflow a kernel's sums.
        if size == 1 {
            *stride = 1;
        }
        last = last.saturating_add((size - 1).saturating_mul(*stride));
    }
    require!(last < elements.numel(), "it reaches element {last} of a storage of {}", elements.numel());
    Ok(elements.view(layout))
}
