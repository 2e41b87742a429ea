//! The two formats of a checkpoint.
//!
//! Version 1 is one safetensors file. Its checksum is the CRC-32 of each tensor's name and elements, in the order of
//! the names' bytes.
//!
//! Version 2 is a JSON index of shards, one from each rank. A tensor may be in pieces of some rows, such as
//! `model.weight@0-256/1024`. No rank reads all of them, so its checksum is a list: each piece's own CRC-32, in the
//! same order.
//!
//! In both, a part without tensors leaves no name behind, so the metadata lists all parts. Older files lack that list.

use std::collections::BTreeMap;
use std::ops::Range;

use tapegrad_tensor::seam::host_array;
use tapegrad_tensor::{Result, Tensor, ensure};

pub(super) const VERSION_KEY: &str = "tapegrad.checkpoint";
pub(super) const CHECKSUM_KEY: &str = "tapegrad.crc32";
pub(super) const PARTS_KEY: &str = "tapegrad.parts";
/// What stands between the names of the parts, none of which may hold it.
pub(super) const PART_SEPARATOR: &str = ".";
pub(super) const ONE_FILE: &str = "1";
pub(super) const IN_PIECES: &str = "2";
/// The hexadecimal digits of one CRC-32.
pub(super) const DIGITS: usize = 8;

#[derive(Default)]
pub(super) struct Checksum(flate2::Crc);

impl Checksum {
    pub(super) fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.0.update(name.as_bytes());
        self.0.update(host_array("Checkpoint", tensor)?.contiguous()?.bytes());
        Ok(())
    }

    pub(super) fn of(name: &str, tensor: &Tensor) -> Result<String> {
        let mut checksum = Self::default();
        checksum.add(name, tensor).map(|()| checksum.text())
    }

    pub(super) fn text(&self) -> String {
        format!("{:0DIGITS$x}", self.0.sum())
    }
}

/// A stored tensor.
pub(super) struct Piece {
    pub(super) name: String,
    /// Its position among all names.
    pub(super) number: usize,
    /// The rows that it has of a larger tensor, unless it is whole.
    pub(super) rows: Option<Range<usize>>,
}

/// The name of some `rows` of the tensor at `path`, which has `total` rows.
pub(super) fn piece_name(path: &str, rows: &Range<usize>, total: usize) -> String {
    format!("{path}@{}-{}/{total}", rows.start, rows.end)
}

/// Undoes [`piece_name`].
pub(super) fn parse_name(name: &str) -> Option<(&str, Range<usize>, usize)> {
    let (path, place) = name.rsplit_once('@')?;
    let (rows, total) = place.split_once('/')?;
    let (start, end) = rows.split_once('-')?;
    Some((path, start.parse().ok()?..end.parse().ok()?, total.parse().ok()?))
}

/// The pieces of each tensor by its path, given all `names` in order. They must cover it exactly, and are sorted.
pub(super) fn assemble<'a>(names: impl Iterator<Item = &'a str>) -> Result<BTreeMap<String, Vec<Piece>>> {
    let mut tensors = BTreeMap::<String, Vec<Piece>>::new();
    for (number, name) in names.enumerate() {
        let (path, rows) = parse_name(name).map_or((name, None), |(path, rows, _)| (path, Some(rows)));
        tensors.entry(path.into()).or_default().push(Piece { name: name.into(), number, rows });
    }
    for (path, pieces) in &mut tensors {
        if let [Piece { rows: None, .. }] = pieces[..] {
            continue;
        }
        pieces.sort_by_key(|piece| piece.rows.as_ref().map(|rows| rows.start));
        let follow = |covered: usize, piece: &Piece| {
            piece.rows.as_ref().filter(|rows| rows.start == covered && rows.end >= covered).map(|rows| rows.end)
        };
        let covered = pieces.iter().try_fold(0, follow);
        let is_total = |piece: &Piece| parse_name(&piece.name).map(|(.., total)| total) == covered;
        ensure!(covered.is_some() && pieces.iter().all(is_total), Format, "", "it has only some rows of {path:?}");
    }
    Ok(tensors)
}
