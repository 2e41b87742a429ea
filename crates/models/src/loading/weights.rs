//! The tensors of a model's files, each of which is taken once.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use tapegrad_io::Reader;
use tapegrad_tensor::QTensor;

use crate::prelude::*;

/// A tensor that has not been used yet.
pub(crate) enum Stored {
    /// It is still in the file, under this name.
    Unread(String),
    Plain(Tensor),
    Blocks(QTensor),
}

pub(crate) struct Weights {
    reader: Option<Reader>,
    /// By the keys of `transformers`.
    stored: BTreeMap<String, Stored>,
}

impl Weights {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let reader = Reader::open(path)?;
        let stored = reader.names().map(|name| (name.to_owned(), Stored::Unread(name.to_owned()))).collect();
        Ok(Self { reader: Some(reader), stored })
    }

    pub(super) fn in_memory(stored: BTreeMap<String, Stored>) -> Self {
        Self { reader: None, stored }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &str> {
        self.stored.keys().map(String::as_str)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.stored.contains_key(key)
    }

    /// Gives each tensor the key that `translate` makes of its present one.
    pub(crate) fn rename(&mut self, translate: impl Fn(&str) -> String) {
        self.stored =
            std::mem::take(&mut self.stored).into_iter().map(|(key, value)| (translate(&key), value)).collect();
    }

    pub(crate) fn shape(&self, key: &str) -> Result<Vec<usize>> {
        match self.stored.get(key) {
            Some(Stored::Unread(name)) => self.reader().shape(name),
            Some(Stored::Plain(tensor)) => Ok(tensor.shape().to_vec()),
            Some(Stored::Blocks(blocks)) => Ok(blocks.shape().to_vec()),
            None => bail!(Format, "", "its weights lack {key:?}"),
        }
    }

    /// The tensor's blocks, if the file has it quantized.
    pub(super) fn blocks(&self, key: &str) -> Option<&QTensor> {
        if let Stored::Blocks(blocks) = self.stored.get(key)? { Some(blocks) } else { None }
    }

    /// A tensor's values, or those of some `rows`.
    pub(super) fn read(&mut self, key: &str, rows: Option<Range<usize>>) -> Result<Tensor> {
        let part = |whole: &Tensor| rows.clone().map_or(Ok(whole.clone()), |rows| whole.slice(0, rows));
        match (&self.stored[key], &mut self.reader) {
            (Stored::Unread(name), Some(reader)) => match rows {
                Some(rows) => reader.read_rows(name, rows),
                None => reader.read(name),
            },
            (Stored::Unread(_), None) => unreachable!("an unread tensor has a file"),
            (Stored::Plain(tensor), _) => part(tensor),
            (Stored::Blocks(blocks), _) => QTensor::from_blocks(part(&blocks.blocks())?, blocks.format())?.dequantize(),
        }
    }

    /// Forgets a tensor, and frees its memory.
    pub(super) fn remove(&mut self, key: &str) {
        self.stored.remove(key);
    }

    fn reader(&self) -> &Reader {
        self.reader.as_ref().expect("an unread tensor has a file")
    }
}
