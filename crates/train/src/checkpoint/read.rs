//! Reading a checkpoint of either version, one tensor at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tapegrad_io::{Reader, about_file};
use tapegrad_tensor::{Device, Result, Tensor, Tree, bail, ensure, seam};

use super::LOAD;
use super::format::{
    self, CHECKSUM_KEY, Checksum, DIGITS, IN_PIECES, ONE_FILE, PART_SEPARATOR, PARTS_KEY, Piece, VERSION_KEY,
};
use crate::state::{Division, Share};

const DAMAGED: &str = "it is damaged: its checksum is wrong";

/// An open checkpoint.
pub(super) struct Saved {
    path: PathBuf,
    reader: Reader,
    tensors: BTreeMap<String, Vec<Piece>>,
    /// The names of its parts, if it lists them.
    parts: Option<Vec<String>>,
    is_one_file: bool,
    checksum: String,
}

impl Saved {
    #[track_caller]
    pub(super) fn open(path: &Path) -> Result<Self> {
        let reader = Reader::open(path)?;
        about_file(LOAD, path, || {
            let metadata = reader.metadata();
            let whole =
                |(number, name): (usize, &str)| (name.into(), vec![Piece { name: name.into(), number, rows: None }]);
            let (is_one_file, tensors) = match metadata.get(VERSION_KEY).map(String::as_str) {
                Some(ONE_FILE) => (true, reader.names().enumerate().map(whole).collect()),
                Some(IN_PIECES) => (false, format::assemble(reader.names())?),
                Some(other) => bail!(Format, "", "it has format version {other}, but this tapegrad reads 1 and 2"),
                None => {
                    bail!(Format, "", "it holds tensors but is no checkpoint; for weights, call the module's `load`")
                }
            };
            let checksum = metadata.get(CHECKSUM_KEY).cloned().unwrap_or_default();
            let count = if is_one_file { 1 } else { reader.names().count() };
            ensure!(checksum.len() == count * DIGITS && checksum.is_ascii(), Format, "", "{DAMAGED}");
            let parts = metadata.get(PARTS_KEY).map(|list| list.split(PART_SEPARATOR).map(String::from).collect());
            Ok(Self { path: path.into(), reader, tensors, parts, is_one_file, checksum })
        })
    }

    /// A short text that tells it from other checkpoints.
    pub(super) fn digest(&self) -> String {
        let mut crc = flate2::Crc::new();
        crc.update(self.checksum.as_bytes());
        format!("{:08x}", crc.sum())
    }

    /// What this rank keeps of the named `parts`, checked.
    #[track_caller]
    pub(super) fn read_own(&mut self, parts: &[&str], division: &Division) -> Result<Tree> {
        if let Some(own) = &self.parts
            && let Some(name) = parts.iter().find(|&name| !own.iter().any(|own| own == name))
        {
            bail!(Index, LOAD, "{} has no part named {name:?}; its parts are {own:?}", self.path.display());
        }
        let mut found = BTreeMap::new();
        let mut checksum = Checksum::default();
        for path in Vec::from_iter(self.tensors.keys().cloned()) {
            // One file has one checksum, so all of it must be read.
            let whole = self.is_one_file.then(|| self.read(&path, None)).transpose()?;
            whole.iter().try_for_each(|whole| checksum.add(&path, whole))?;
            let shape = self.shape(&path)?;
            let tensor = match Share::of(division, &path, &shape) {
                _ if !parts.contains(&path.split('.').next().unwrap_or_default()) => continue,
                Some(Share::Nothing) => continue,
                Some(Share::Rows(placement)) => {
                    let own = placement.whole_shape();
                    let file = self.path.display();
                    ensure!(shape == own, Shape, LOAD, "{file}: {path:?} has shape {shape:?}, but must have {own:?}");
                    whole.map_or_else(|| self.read(&path, Some(placement.rows())), |whole| placement.cut(&whole))?
                }
                Some(Share::All) | None => whole.map_or_else(|| self.read(&path, None), Ok)?,
            };
            found.insert(path, tensor);
        }
        let is_sound = !self.is_one_file || checksum.text() == self.checksum;
        ensure!(is_sound, Format, LOAD, "{}: {DAMAGED}", self.path.display());
        Ok(self.paths_as_stored().iter().filter_map(|path| found.remove_entry(path)).collect())
    }

    /// The tensors of one part, each of which is read from the files when it is used.
    #[track_caller]
    pub(super) fn into_part(mut self, name: &str) -> Result<Tree> {
        // Keeping nothing still checks a file of version 1.
        _ = self.read_own(&[], &Division::new())?;
        let prefix = format!("{name}.");
        let mut paths = self.paths_as_stored();
        paths.retain(|path| path.starts_with(&prefix));
        ensure!(!paths.is_empty(), Index, "Checkpoint::export", "{} has no part named {name:?}", self.path.display());

        let shared = Arc::new(Mutex::new(self));
        let supply = |path: String| {
            let saved = &mut *shared.lock();
            let shape = saved.shape(&path)?;
            let piece = &saved.tensors[&path][0].name;
            let sample =
                if shape.is_empty() { saved.reader.read(piece)? } else { saved.reader.read_rows(piece, 0..0)? };
            let key = path[prefix.len()..].to_owned();
            let shared = Arc::clone(&shared);
            Ok((key, seam::supplied(&shape, sample.dtype(), Device::cpu(), move || shared.lock().read(&path, None))?))
        };
        paths.into_iter().map(supply).collect()
    }

    /// The path of each tensor, where its first piece lies.
    fn paths_as_stored(&self) -> Vec<String> {
        let firsts = BTreeMap::from_iter(self.tensors.iter().map(|(path, pieces)| (&*pieces[0].name, path)));
        self.reader.names_as_stored().iter().filter_map(|name| firsts.get(name).map(|&path| path.clone())).collect()
    }

    fn shape(&self, path: &str) -> Result<Vec<usize>> {
        let pieces = &self.tensors[path];
        let mut shape = self.reader.shape(&pieces[0].name)?;
        if let Some((size, rows)) = shape.first_mut().zip(pieces.last().and_then(|last| last.rows.as_ref())) {
            *size = rows.end;
        }
        Ok(shape)
    }

    /// Some `rows` of a tensor, or all of it.
    fn read(&mut self, path: &str, rows: Option<Range<usize>>) -> Result<Tensor> {
        let shape = self.shape(path)?;
        let mut parts = Vec::new();
        for piece in &self.tensors[path] {
            let held = piece.rows.clone().unwrap_or(0..shape.first().copied().unwrap_or(0));
            let common = rows
                .as_ref()
                .map(|rows| [rows.start, rows.end].map(|row| row.clamp(held.start, held.end) - held.start));
            if common.is_some_and(|[start, end]| start == end) {
                parts.push(self.reader.read_rows(&piece.name, 0..0)?);
                continue;
            }
            let tensor = self.reader.read(&piece.name)?;
            let is_sound = self.is_one_file
                || Checksum::of(&piece.name, &tensor)? == self.checksum[piece.number * DIGITS..][..DIGITS];
            let fits = piece.rows.is_none() || tensor.shape().first() == Some(&held.len());
            let is_alike = parts.first().is_none_or(|first: &Tensor| first.dtype() == tensor.dtype());
            ensure!(
                is_sound && fits && is_alike,
                Format,
                LOAD,
                "{}: {DAMAGED} for {:?}",
                self.path.display(),
                piece.name
            );
            parts.push(common.map_or(Ok(tensor.clone()), |[start, end]| tensor.slice(0, start..end))?);
        }
        match parts.len() {
            1 if rows.is_none() => Ok(parts.swap_remove(0)),
            1 => parts[0].copy(),
            _ => Tensor::cat(parts, 0),
        }
    }
}
