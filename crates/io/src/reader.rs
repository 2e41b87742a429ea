//! Reading a file one tensor at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use tapegrad_tensor::{Result, Tensor, bail, ensure};

use crate::entry::Unsupported;
use crate::fault::in_part;
use crate::input::Input;
use crate::load::{Kind, find_in_folder, recognise};
use crate::safetensors::{Description, Header};
use crate::{about_file, load, shards};

/// The tensors of any file that [`load`] reads, to be read singly. For safetensors, in one file or in shards, it holds
/// only their descriptions. A file in another format is read whole when it is opened.
///
/// ```
/// # use tapegrad_tensor::*;
/// # use tapegrad_io as io;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("weights.safetensors");
/// io::save(&path, &tree! { table: Tensor::zeros([1000, 8])? })?;
/// let mut file = io::Reader::open(&path)?;
/// assert_eq!(file.shape("table")?, [1000, 8]);
/// assert_eq!(file.read_rows("table", 10..12)?.shape(), [2, 8]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias("safe_open"))]
pub struct Reader {
    path: PathBuf,
    /// Each safetensors file, and where its header ends.
    files: Vec<(Input, usize)>,
    places: BTreeMap<String, Place>,
    metadata: BTreeMap<String, String>,
}

enum Place {
    File(usize, Description),
    Memory(Tensor),
}

impl Reader {
    /// Opens a file, an index of shards or a model's folder.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = &find_in_folder(path.as_ref());
        if let Some(reader) = about_file("open", path, || Self::of_safetensors(path))? {
            return Ok(reader);
        }
        let places = load(path)?.into_iter().map(|(name, tensor)| (name, Place::Memory(tensor))).collect();
        Ok(Self { path: path.into(), files: Vec::new(), places, metadata: BTreeMap::new() })
    }

    /// The text metadata of a safetensors file or of an index of shards. Other formats have none. Like the tensors, it
    /// is that of the file as it was opened, even if a later save has replaced that.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The names of the tensors, in alphabetical order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.places.keys().map(String::as_str)
    }

    /// The names of the tensors, in the order in which the files have them.
    #[doc(hidden)]
    pub fn names_as_stored(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.names().collect();
        names.sort_by_key(|&name| match &self.places[name] {
            Place::File(file, description) => (*file, description.bytes.start, description.bytes.end),
            Place::Memory(_) => (0, 0, 0),
        });
        names
    }

    /// A tensor's shape.
    #[track_caller]
    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        about_file("shape", &self.path, || match place(&self.places, name)? {
            Place::File(_, description) => Ok(description.shape.clone()),
            Place::Memory(tensor) => Ok(tensor.shape().into()),
        })
    }

    /// Reads a tensor onto the CPU.
    #[track_caller]
    pub fn read(&mut self, name: &str) -> Result<Tensor> {
        self.read_part("read", name, None)
    }

    /// Reads a part of a tensor's first dimension.
    #[track_caller]
    pub fn read_rows(&mut self, name: &str, rows: Range<usize>) -> Result<Tensor> {
        let shape = self.shape(name)?;
        let fits = shape.first().is_some_and(|&count| rows.start <= rows.end && rows.end <= count);
        ensure!(fits, Index, "read_rows", "{name:?} has the shape {shape:?}, and so not the rows {rows:?}");
        self.read_part("read_rows", name, Some(rows))
    }

    #[track_caller]
    fn read_part(&mut self, op: &'static str, name: &str, rows: Option<Range<usize>>) -> Result<Tensor> {
        about_file(op, &self.path, || match place(&self.places, name)? {
            Place::Memory(tensor) => rows.map_or(Ok(tensor.clone()), |rows| tensor.slice(0, rows)),
            Place::File(file, whole) => {
                let (input, data) = &mut self.files[*file];
                let part = rows.map_or(whole.clone(), |rows| whole.clone().rows(rows));
                match part.read(input, *data, None).map_err(|error| in_part(name, error))? {
                    Ok(tensor) => Ok(tensor),
                    Err(Unsupported(reason)) => bail!(Format, "", "cannot hold {name:?} ({reason})"),
                }
            }
        })
    }

    /// `None` if the file, or any shard, has another format.
    fn of_safetensors(path: &Path) -> Result<Option<Self>> {
        let mut reader =
            Self { path: path.into(), files: Vec::new(), places: BTreeMap::new(), metadata: BTreeMap::new() };
        match recognise(path)? {
            (Kind::Safetensors, mut input) => {
                let header = Header::read(&mut input)?;
                reader.metadata = header.metadata;
                reader.places = reader.add_file(input, header.tensors)?;
            }
            (Kind::Index, mut input) => {
                let index = shards::Index::read(&mut input)?;
                reader.metadata = index.metadata;
                for listed in index.places.chunk_by(|a, b| a.0 == b.0) {
                    let file = &listed[0].0;
                    let in_shard = |error| in_part(file, error);
                    let (Kind::Safetensors, mut input) = recognise(&path.with_file_name(file)).map_err(in_shard)?
                    else {
                        return Ok(None);
                    };
                    let tensors = Header::read(&mut input).map_err(in_shard)?.tensors;
                    let mut found = reader.add_file(input, tensors).map_err(in_shard)?;
                    for (_, name) in listed {
                        let Some(place) = found.remove(name) else {
                            bail!(Format, "", "the shard {file:?} lacks {name:?}")
                        };
                        reader.places.insert(name.clone(), place);
                    }
                }
            }
            _ => return Ok(None),
        }
        Ok(Some(reader))
    }

    /// Takes a file that has been read to the end of its header, which describes these `tensors`.
    fn add_file(&mut self, input: Input, tensors: Vec<(String, Description)>) -> Result<BTreeMap<String, Place>> {
        let data = input.position as usize;
        let file = self.files.len();
        self.files.push((input, data));
        let mut places = BTreeMap::new();
        for (name, description) in tensors {
            ensure!(!places.contains_key(&name), Format, "", "two tensors have the name {name:?}");
            places.insert(name, Place::File(file, description));
        }
        Ok(places)
    }
}

fn place<'a>(places: &'a BTreeMap<String, Place>, name: &str) -> Result<&'a Place> {
    let Some(place) = places.get(name) else { bail!(Index, "", "it has no tensor named {name:?}") };
    Ok(place)
}
