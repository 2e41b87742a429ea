//! Loads NVIDIA's libraries at run time.
//!
//! Most of them are a family of files that work only with others of their own release. Left to itself, the system's
//! loader looks for each file on its own, and so mixes a toolkit's with a Python package's, or misses one that lies
//! right beside the library. So we choose a folder, and load the whole family from there by path.

mod function;
mod search;
pub(crate) mod version;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tapegrad_core::{Error, Result};

pub(crate) use self::function::{Function, call};
pub use self::search::add_folder;
use self::search::{PATH_VARIABLE, Resident};

/// A library that we call. Files are named by their stems, as `cublas` for `libcublas.so.13`.
pub(crate) struct Library {
    /// The name in messages.
    pub(crate) title: &'static str,
    /// The names that its main file may have.
    pub(crate) stems: &'static [&'static str],
    /// The other files of its release, each after those that it needs. A `*` stands for any text.
    pub(crate) parts: &'static [&'static str],
    /// The other libraries that it needs, each after those that it needs itself.
    pub(crate) dependencies: &'static [Dependency],
    /// The functions that it must have, separated by spaces.
    pub(crate) symbols: &'static str,
    /// Asks it for its version.
    pub(crate) version: fn(&libloading::Library) -> Option<String>,
    /// How to get it.
    pub(crate) remedy: &'static str,
    pub(crate) outcome: OnceLock<Result<Loaded>>,
}

/// A library that another one calls. A process has room for one copy, so a copy that is already loaded stays.
pub(crate) struct Dependency {
    pub(crate) stem: &'static str,
    /// Its folder among the Python packages of CUDA 12, which have one each.
    pub(crate) package: &'static str,
}

/// The copy of a library that was taken.
pub(crate) struct Loaded {
    file: PathBuf,
    handle: libloading::Library,
    /// The files of its parts and dependencies, as the system lists them.
    companions: Vec<PathBuf>,
    /// Those of them that we have loaded.
    companion_handles: Vec<libloading::Library>,
    /// Why copies that came earlier in the search were not taken.
    refusals: Vec<String>,
}

/// A result whose error says why a copy of a library cannot be taken.
type Attempt<T> = std::result::Result<T, String>;

impl Library {
    /// Loads the library, once, or says why that is impossible.
    pub(crate) fn open(&self) -> Result<&Loaded> {
        self.outcome.get_or_init(|| self.search()).as_ref().map_err(Clone::clone)
    }

    /// Takes the first copy that works.
    fn search(&self) -> Result<Loaded> {
        let mut refusals = Vec::new();
        for file in search::candidates(self) {
            match self.load(&file) {
                Ok(loaded) => return Ok(Loaded { refusals, ..loaded }),
                Err(reason) => refusals.push(format!("{} {reason}", file.display())),
            }
        }
        let Self { title, remedy, .. } = self;
        let problem = match refusals.is_empty() {
            true => "was not found".to_owned(),
            false => format!("cannot be used ({})", refusals.join("; ")),
        };
        Err(Error::Device(format!("{title} {problem}: {remedy}, or name its folder in {PATH_VARIABLE}")))
    }

    /// Loads `file` after its companions. The loader gives a library the files that are loaded already before it
    /// looks for any other.
    fn load(&self, file: &Path) -> Attempt<Loaded> {
        let before = Resident::list();
        let parts: Vec<_> = self.parts.iter().flat_map(|stem| search::part(file, stem)).collect();
        if let Some(rival) = before.rival_of(&parts) {
            return Err(format!("would be mixed with {}, which is already loaded", rival.display()));
        }
        let dependencies = self.dependencies.iter().map(|dependency| search::dependency(file, dependency));
        let dependencies = dependencies.filter(|files| before.rival_of(files).is_none()).flatten();
        let companion_handles = dependencies.chain(parts).map(|file| open(&file)).collect::<Attempt<_>>()?;
        let handle = open(file)?;

        let after = Resident::list();
        let mut absent_parts = self.parts.iter().filter(|stem| search::part(file, stem).is_empty());
        if let Some(stray) = absent_parts.find_map(|stem| after.named(stem).find(|file| !before.has(file))) {
            return Err(format!("lacks a part of its own, and would be mixed with {}", stray.display()));
        }
        let stems = self.parts.iter().copied().chain(self.dependencies.iter().map(|dependency| dependency.stem));
        let loaded = Loaded {
            file: file.to_owned(),
            handle,
            companions: stems.flat_map(|stem| after.named(stem)).cloned().collect(),
            companion_handles,
            refusals: Vec::new(),
        };
        match self.symbols.split_whitespace().find(|symbol| !loaded.has(symbol)) {
            Some(symbol) => Err(format!("lacks {symbol}")),
            None => Ok(loaded),
        }
    }
}

/// The version and the files of the copy that is taken, or why there is none. Showing a library loads it.
impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let loaded = match self.open() {
            Ok(loaded) => loaded,
            Err(error) => return write!(f, "{error}"),
        };
        let version = (self.version)(&loaded.handle).unwrap_or_else(|| "of unknown version".into());
        write!(f, "{} {version}: {}", self.title, loaded.file.display())?;
        loaded.companions.iter().try_for_each(|file| write!(f, "\n    with {}", file.display()))?;
        loaded.refusals.iter().try_for_each(|refusal| write!(f, "\n    passed over: {refusal}"))
    }
}

impl Loaded {
    /// Whether the library has a function of this name.
    pub(crate) fn has(&self, symbol: &str) -> bool {
        // SAFETY: the address is not used.
        unsafe { self.get::<*const ()>(symbol) }.is_some()
    }

    /// # Safety
    ///
    /// `F` must be the type of a pointer to the symbol.
    pub(crate) unsafe fn get<F: Copy>(&self, symbol: &str) -> Option<F> {
        // SAFETY: the caller's promise. The pointer stays valid, as a library that was taken is never unloaded.
        let find = |file: &libloading::Library| unsafe { file.get::<F>(symbol) }.ok().map(|pointer| *pointer);
        // The functions of cuBLASLt are in a part of cuBLAS.
        find(&self.handle).or_else(|| self.companion_handles.iter().find_map(find))
    }
}

fn open(file: &Path) -> Attempt<libloading::Library> {
    // SAFETY: NVIDIA's libraries have no initialisers with preconditions.
    unsafe { libloading::Library::new(file) }.map_err(|error| {
        // The source has the loader's own words, which name the file at fault.
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        format!("does not load: {cause}")
    })
}
