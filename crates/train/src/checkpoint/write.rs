//! Saving a checkpoint, from one rank or from all.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use tapegrad_io::{self as io, NewShards, SaveOptions, about_file};
use tapegrad_tensor::{Result, Tensor, Tree, ensure};

use super::SAVE;
use super::format::{self, CHECKSUM_KEY, Checksum, DIGITS, IN_PIECES, ONE_FILE, VERSION_KEY};
use crate::distributed::World;
use crate::state::{Division, Share};

type Metadata = BTreeMap<String, String>;

#[track_caller]
pub(super) fn whole(path: &Path, tree: &Tree, metadata: &Metadata) -> Result<()> {
    let mut checksum = Checksum::default();
    BTreeMap::from_iter(tree.iter()).into_iter().try_for_each(|(name, leaf)| checksum.add(name, leaf))?;
    let metadata = stamped(metadata, ONE_FILE, checksum.text());
    let add = |options: SaveOptions, (key, value)| options.metadata(key, value);
    let replaced = NewShards::new(path, 0);
    io::save_with(path, tree, |options| metadata.iter().fold(options, add))?;
    replaced.remove_old();
    Ok(())
}

/// Each rank writes a shard. Once all have, rank 0 replaces the index, which makes them the checkpoint.
#[track_caller]
pub(super) fn in_pieces(
    world: &World,
    path: &Path,
    tree: &Tree,
    division: &Division,
    metadata: &Metadata,
) -> Result<()> {
    // Only rank 0 looks at the old index, so that all go by one view of it.
    let shards = (world.rank() == 0).then(|| NewShards::new(path, world.size()));
    let files = world.texts(SAVE, &shards.as_ref().map(|shards| shards.files.join("\0")).unwrap_or_default())?;
    let file = path.with_file_name(files[0].split('\0').nth(world.rank()).unwrap_or_default());

    let written = own_pieces(tree, division, world.rank()).and_then(|pieces| {
        io::save(&file, &pieces)?;
        let mut list = String::new();
        for (name, piece) in pieces.iter() {
            _ = write!(list, "{}{name}\0", Checksum::of(name, piece)?);
        }
        Ok((list, pieces.leaves().map(Tensor::nbytes).sum::<usize>()))
    });
    let (list, bytes) = world.agree(SAVE, written)?;
    let lists = world.texts(SAVE, &list)?;
    let bytes = world.meet(SAVE, "its size", bytes as u64)?.iter().sum::<u64>() as usize;
    let commit = |shards| about_file(SAVE, path, || commit(path, shards, &lists, metadata, bytes));
    world.agree(SAVE, shards.map_or(Ok(()), commit))
}

/// What this `rank` writes of its `tree`.
fn own_pieces(tree: &Tree, division: &Division, rank: usize) -> Result<Tree> {
    let mut pieces = Tree::new();
    for (path, leaf) in tree.iter() {
        ensure!(
            format::parse_name(path).is_none() && !path.contains('\0'),
            Argument,
            SAVE,
            "the name {path:?} is reserved"
        );
        let name = match Share::of(division, path, leaf.shape()) {
            Some(Share::Rows(placement)) if rank == 0 || !leaf.is_empty() => {
                format::piece_name(path, &placement.rows(), placement.whole_shape()[0])
            }
            Some(Share::All) => path.into(),
            None if rank == 0 => path.into(),
            _ => continue,
        };
        pieces.extend([(name, leaf.clone())]);
    }
    Ok(pieces)
}

/// `lists` has each rank's pieces, with their checksums in front.
fn commit(path: &Path, shards: NewShards<'_>, lists: &[String], metadata: &Metadata, bytes: usize) -> Result<()> {
    let mut pieces = BTreeMap::new();
    for (rank, list) in lists.iter().enumerate() {
        let is_shared = path.with_file_name(&shards.files[rank]).is_file();
        ensure!(is_shared, Io, "", "rank 0 cannot see the file of rank {rank}; the ranks must share this folder");
        for (checksum, name) in list.split_terminator('\0').map(|entry| entry.split_at(DIGITS)) {
            pieces.entry(name).or_insert((rank, checksum));
        }
    }
    format::assemble(pieces.keys().copied())?;
    let places = pieces.iter().map(|(&name, &(rank, _))| (name, rank)).collect();
    let metadata = stamped(metadata, IN_PIECES, pieces.values().map(|&(_, checksum)| checksum).collect());
    let index = shards.index(&places, &metadata, bytes)?;
    shards.commit(&index)
}

fn stamped(metadata: &Metadata, version: &str, checksum: String) -> Metadata {
    let mut metadata = metadata.clone();
    metadata.extend([(VERSION_KEY.into(), version.into()), (CHECKSUM_KEY.into(), checksum)]);
    metadata
}
