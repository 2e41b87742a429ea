//! The files of `torch.save`: a pickle whose tensors are views of storages that lie beside it.

mod ndarray;
mod pickle;
mod rebuild;
mod search;
mod unpickler;
mod view;

use std::collections::HashMap;

use tapegrad_tensor::seam::kernels::Array;
use tapegrad_tensor::{Result, bail};

use self::pickle::{Pickle, Value};
use self::rebuild::StorageId;
use self::search::find_tensors;
use self::unpickler::unpickle;
use self::view::{Storages, read_storage, read_views};
use crate::LoadOptions;
use crate::archive::Archive;
use crate::encoding::{ByteOrder, Encoding};
use crate::entry::{Entries, Entry};
use crate::fault::{damaged, require};
use crate::input::Input;
use crate::limits::Budget;

/// The folder of an archive that holds the pickle, with its slash.
pub(crate) fn find_root(archive: &Archive) -> Option<String> {
    let mut roots = archive.names().filter_map(|name| name.strip_suffix("data.pkl"));
    roots.find(|root| root.is_empty() || root.ends_with('/')).map(String::from)
}

/// The format since PyTorch 1.6.
pub(crate) fn read_zip(
    mut archive: Archive,
    root: String,
    options: &LoadOptions,
    budget: &mut Budget,
) -> Result<Entries> {
    let is_program = archive.size(&format!("{root}constants.pkl")).is_some();
    require!(!is_program, "it is a TorchScript program; save its state dict instead");
    let order = read_byte_order(&mut archive, &format!("{root}byteorder"))?;
    let pickle = archive.read(&format!("{root}data.pkl"), |input| {
        let pickle = unpickle(input, budget.for_pickle())?;
        input.finish().map(|()| pickle)
    })?;
    read_views(find_tensors(&pickle, options)?, &mut ZipStorages { archive, root, order }, budget)
}

fn read_byte_order(archive: &mut Archive, member: &str) -> Result<ByteOrder> {
    if archive.size(member).is_none() {
        return Ok(ByteOrder::Little);
    }
    archive.read(member, |input| match &input.bytes(input.len)?[..] {
        b"little" => Ok(ByteOrder::Little),
        b"big" => Ok(ByteOrder::Big),
        _ => bail!(Format, "", "it is neither \"little\" nor \"big\""),
    })
}

struct ZipStorages {
    archive: Archive,
    root: String,
    order: ByteOrder,
}

impl Storages for ZipStorages {
    fn size(&self, key: &str) -> Option<u64> {
        self.archive.size(&format!("{}data/{key}", self.root))
    }

    fn read(&mut self, key: &str, encoding: Encoding) -> Result<Entry<Array>> {
        self.archive
            .read(&format!("{}data/{key}", self.root), |input| read_storage(input, input.len, encoding, self.order))
    }
}

/// Whether a file starts with the pickled number that marks the older format.
pub(crate) fn is_legacy(start: &[u8]) -> bool {
    const IN_BINARY: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    /// Protocol 1 writes long integers in decimal.
    const IN_DECIMAL: &[u8] = b"L119547037146038801333356L";
    start.starts_with(IN_DECIMAL) || start.windows(IN_BINARY.len()).any(|window| window == IN_BINARY)
}

/// The older format: pickles of a mark, a version, the machine, the object and the storages' keys, and then each
/// storage after its number of elements.
pub(crate) fn read_legacy(mut input: Input, options: &LoadOptions, budget: &mut Budget) -> Result<Entries> {
    for _ in ["mark", "version", "machine"] {
        unpickle(&mut input, budget.for_pickle())?;
    }
    let pickle = unpickle(&mut input, budget.for_pickle())?;
    let keys = unpickle(&mut input, budget.for_pickle())?;
    let mut storages = LegacyStorages::locate(input, &pickle, &keys)?;
    read_views(find_tensors(&pickle, options)?, &mut storages, budget)
}

struct LegacyStorages<'a> {
    input: Input,
    /// Where each storage starts, and its size in bytes.
    extents: HashMap<&'a str, (u64, u64)>,
}

impl<'a> LegacyStorages<'a> {
    /// Steps over the storages, which start at the input's position. Only the pickle tells their element sizes.
    fn locate(mut input: Input, pickle: &Pickle, keys: &'a Pickle) -> Result<Self> {
        let ids = (0..pickle.objects.len()).filter_map(|index| StorageId::of(pickle, Value::Object(index)));
        let element_sizes: HashMap<&str, u64> = ids.filter_map(|id| Some((id.key, id.element_size()?))).collect();
        let mut extents = HashMap::new();
        for &key in keys.list(keys.root).unwrap_or_default() {
            let key = keys.name(key).unwrap_or_default();
            let element_size = element_sizes.get(key).ok_or_else(|| damaged("it lists a storage of no known type"))?;
            let size = input.value::<u64>()?.saturating_mul(*element_size);
            extents.insert(key, (input.position, size));
            input.seek(input.position.saturating_add(size))?;
        }
        Ok(Self { input, extents })
    }
}

impl Storages for LegacyStorages<'_> {
    fn size(&self, key: &str) -> Option<u64> {
        self.extents.get(key).map(|&(_, size)| size)
    }

    fn read(&mut self, key: &str, encoding: Encoding) -> Result<Entry<Array>> {
        let (start, size) = self.extents[key];
        self.input.seek(start)?;
        read_storage(&mut self.input, size, encoding, ByteOrder::Little)
    }
}
