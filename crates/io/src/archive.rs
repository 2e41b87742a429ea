//! Zip archives, which hold both PyTorch's and NumPy's collections of tensors.

use std::collections::BTreeMap;
use std::io::{BufReader, Read};

use tapegrad_tensor::{Error, Result};
use zip::read::{ArchiveOffset, Config};
use zip::result::ZipError;
use zip::{ZipArchive, ZipReadOptions};

use crate::fault::{damaged, in_part};
use crate::input::{Input, Source};

pub(crate) struct Archive {
    zip: ZipArchive<BufReader<Source>>,
    members: BTreeMap<String, Member>,
    /// PyTorch can be told not to compute them, and then writes zero for every member.
    has_checksums: bool,
}

#[derive(Clone, Copy)]
struct Member {
    index: usize,
    /// The unpacked size that it declares. No member is read beyond that.
    size: u64,
}

impl Archive {
    pub(crate) fn open(input: Input) -> Result<Self> {
        // The archive starts where the file does. Left to guess, `zip` is misled by names of certain lengths.
        let config = Config { archive_offset: ArchiveOffset::Known(0) };
        #[allow(unused_mut, reason = "only the version for WebAssembly needs it")]
        let mut zip = ZipArchive::with_config(config, input.reader).map_err(zip_error)?;
        let mut members = BTreeMap::new();
        let mut has_checksums = false;
        for index in 0..zip.len() {
            let entry = std::cfg_select! {
                target_family = "wasm" => zip.by_index_raw(index),
                _ => zip.by_index_data(index),
            };
            let entry = entry.map_err(zip_error)?;
            has_checksums |= entry.crc32() != 0;
            if !entry.is_dir() {
                let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
                members.insert(name, Member { index, size: entry.size() });
            }
        }
        Ok(Self { zip, members, has_checksums })
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.members.keys().map(String::as_str)
    }

    /// The unpacked size of a member, if there is one of this name.
    pub(crate) fn size(&self, name: &str) -> Option<u64> {
        self.members.get(name).map(|member| member.size)
    }

    /// Has `read` read one member. If it reads all of it, the checksum is verified.
    pub(crate) fn read<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Input<&mut dyn Read>) -> Result<T>,
    ) -> Result<T> {
        let read_member = || {
            let member = self.members.get(name).ok_or_else(|| damaged("it is missing from the archive"))?;
            let options = ZipReadOptions::new().ignore_crc32(!self.has_checksums);
            let mut stream = BufReader::new(self.zip.by_index_with_options(member.index, options).map_err(zip_error)?);
            let mut input = Input::new(&mut stream as &mut dyn Read, member.size);
            let value = read(&mut input)?;
            if input.left() == 0 {
                input.finish()?;
            }
            Ok(value)
        };
        read_member().map_err(|error| in_part(name, error))
    }
}

pub(crate) fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) if error.raw_os_error().is_some() => error.into(),
        error => damaged(format!("the zip archive is cut short or damaged: {error}")),
    }
}
