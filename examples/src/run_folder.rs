//! The folder that a run writes into, chosen so that no run overwrites another's results.

use std::fmt::{self, Display};
use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use tapegrad::distributed::World;
use tapegrad::{Error, ErrorKind, Result, Tensor};

/// The name of the file that `--resume` goes on from.
pub const CHECKPOINT: &str = "checkpoint.safetensors";
/// Where the default folders lie.
const RUNS: &str = "runs";
/// A run keeps this file locked while it lasts. Making it also shows that the folder can be written to.
const LOCK: &str = ".lock";
/// Every run leaves a model or a plot.
const RESULT_EXTENSIONS: [&str; 2] = ["safetensors", "svg"];

/// A folder that exists, can be written to, and that no other run uses until this is dropped.
pub struct RunFolder {
    path: PathBuf,
    /// Among several ranks, only the first has it.
    lock: Option<File>,
}

impl RunFolder {
    /// The folder `asked` for, which is refused if it holds a run. By default it is the first after all runs in the
    /// series `runs/PROGRAM`, `runs/PROGRAM-2` and so on.
    ///
    /// To `resume`, it may hold a run that has a checkpoint, and the default is the last run. All ranks must
    /// call this, and get the same folder.
    pub fn open(program: &str, asked: Option<&Path>, resume: bool, world: &World) -> Result<Self> {
        let is_first = world.rank() == 0;
        if let Some(path) = asked {
            let lock = if is_first { Some(claim(path, resume)?.map_err(|taken| about(path, taken))?) } else { None };
            world.barrier()?;
            return Ok(Self { path: path.to_owned(), lock });
        }
        let (number, lock) = is_first.then(|| claim_default(program, resume)).transpose()?.unzip();
        let number = world.broadcast(Tensor::new(number.unwrap_or(0))?, 0)?.item()?;
        Ok(Self { path: numbered(program, number), lock })
    }

    /// The checkpoint in the folder `asked` for, or by default the last that a run of `program` has saved.
    pub fn find_checkpoint(program: &str, asked: Option<&Path>) -> PathBuf {
        if let Some(folder) = asked {
            return folder.join(CHECKPOINT);
        }
        let checkpoint = |number| numbered(program, number).join(CHECKPOINT);
        checkpoint(numbers(program).filter(|&number| checkpoint(number).exists()).max().unwrap_or(1))
    }
}

impl Deref for RunFolder {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.path
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        if self.lock.is_some() {
            _ = fs::remove_file(self.path.join(LOCK));
        }
    }
}

/// Why a folder cannot take this run.
enum Taken {
    InUse,
    HoldsRun { file: PathBuf },
}

impl Display for Taken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InUse => write!(f, "another run is writing into it; give another --out"),
            Self::HoldsRun { file } if file == Path::new(CHECKPOINT) => {
                write!(f, "it already holds a run; give another --out, or --resume it with the program that made it")
            }
            Self::HoldsRun { file } => write!(f, "it already holds a run's {}; give another --out", file.display()),
        }
    }
}

/// Makes and locks a folder, unless it is taken.
fn claim(folder: &Path, resume: bool) -> Result<std::result::Result<File, Taken>> {
    let unwritable = |error: io::Error| about(folder, format!("it cannot be written to: {error}"));
    fs::create_dir_all(folder).map_err(unwritable)?;
    if !(resume && folder.join(CHECKPOINT).is_file())
        && let Some(file) = first_result(folder).map_err(|error| about(folder, error))?
    {
        return Ok(Err(Taken::HoldsRun { file }));
    }
    let lock = File::create(folder.join(LOCK)).map_err(unwritable)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(Err(Taken::InUse)),
        // Some network file systems have no locks, which is no reason not to train on them.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(Ok(lock)),
    }
}

/// Claims the folder of the last run in the series to resume it, or else the next one that is free.
fn claim_default(program: &str, resume: bool) -> Result<(i64, File)> {
    // A run that failed before it saved anything must not hide the one before it from `--resume`.
    let has_results = |number: &i64| matches!(first_result(&numbered(program, *number)), Ok(Some(_)));
    let mut number = numbers(program).filter(has_results).max().unwrap_or(1);
    loop {
        let folder = numbered(program, number);
        match claim(&folder, resume)? {
            Ok(lock) => return Ok((number, lock)),
            Err(Taken::InUse) if resume => return Err(about(&folder, Taken::InUse)),
            Err(_) => number += 1,
        }
    }
}

/// The name of a file that a run has left in `folder`: the checkpoint if there is one.
fn first_result(folder: &Path) -> io::Result<Option<PathBuf>> {
    let mut results = Vec::new();
    for entry in fs::read_dir(folder)? {
        let name = PathBuf::from(entry?.file_name());
        if name.extension().is_some_and(|extension| RESULT_EXTENSIONS.iter().any(|&known| extension == known)) {
            results.push(name);
        }
    }
    Ok(results.into_iter().min_by_key(|name| (name != Path::new(CHECKPOINT), name.clone())))
}

fn numbered(program: &str, number: i64) -> PathBuf {
    Path::new(RUNS).join(if number == 1 { program.to_owned() } else { format!("{program}-{number}") })
}

/// The numbers of the folders in the series that exist. A longer number, such as a date, is a name of the user's.
fn numbers(program: &str) -> impl Iterator<Item = i64> {
    let entries = fs::read_dir(RUNS).into_iter().flatten().flatten();
    entries.filter_map(move |entry| match entry.file_name().to_str()?.strip_prefix(program)? {
        "" => Some(1),
        suffix => suffix.strip_prefix('-')?.parse::<u16>().ok().map(i64::from).filter(|&number| number > 1),
    })
}

fn about(folder: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Argument, "", format!("{}: {cause}", folder.display()))
}
