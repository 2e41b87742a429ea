//! Zip archives, which hold both PyTorch's and NumPy's collections of tensors.

use std::fs::File;
use std::io::{BufReader, Read};

use tapegrad_tensor::{Error, Result};
use zip::ZipArchive;
use zip::result::ZipError;

use crate::LoadOptions;
use crate::fault::{damaged, in_part};
use crate::input::Input;

pub(crate) struct Archive {
    zip: ZipArchive<BufReader<File>>,
    pub(crate) names: Vec<String>,
}

impl Archive {
    /// Refuses a bomb by the sizes that it declares. No entry is read beyond its declared size.
    pub(crate) fn open(input: Input, options: &LoadOptions) -> Result<Self> {
        let mut zip = ZipArchive::new(input.reader).map_err(zip_error)?;
        let (mut names, mut total) = (Vec::new(), 0u64);
        for index in 0..zip.len() {
            let entry = zip.by_index_raw(index).map_err(zip_error)?;
            names.push(String::from_utf8_lossy(entry.name_raw()).into_owned());
            total = total.saturating_add(entry.size());
        }
        options.check_expansion(total, input.len)?;
        Ok(Self { zip, names })
    }

    /// Has `read` read all of one entry.
    pub(crate) fn read<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&mut Input<&mut dyn Read>) -> Result<T>,
    ) -> Result<T> {
        let whole = || {
            let mut entry = self.zip.by_name(name).map_err(zip_error)?;
            let len = entry.size();
            let mut input = Input::new(&mut entry as &mut dyn Read, len);
            let value = read(&mut input)?;
            input.finish().map(|()| value)
        };
        whole().map_err(|error| in_part(name, error))
    }
}

pub(crate) fn zip_error(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) if error.raw_os_error().is_some() => error.into(),
        error => damaged(format!("the zip archive is cut short or damaged: {error}")),
    }
}
