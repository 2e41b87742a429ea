//! Finds NVIDIA's libraries at run time.
//!
//! `cudarc` panics when a library or a symbol is missing, so nothing calls into one before [`Library::open`]
//! has vouched for both.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tapegrad_cpu::{Error, Result};

/// Names folders that are searched before any other, separated as in `PATH`.
const PATH_VARIABLE: &str = "TAPEGRAD_CUDA_PATH";

pub(crate) struct Library {
    /// The name in messages.
    pub(crate) title: &'static str,
    /// File names without prefix, extension or version.
    pub(crate) stems: &'static [&'static str],
    /// Every function that we call, separated by spaces.
    pub(crate) symbols: &'static str,
    /// How to get it.
    pub(crate) remedy: &'static str,
    /// The copy that `cudarc` uses. It panics unless the system's loader finds one.
    pub(crate) loaded: unsafe fn() -> &'static libloading::Library,
    pub(crate) outcome: OnceLock<Result<()>>,
}

impl Library {
    /// Loads the library, once, or says why that is impossible.
    pub(crate) fn open(&self) -> Result<()> {
        self.outcome.get_or_init(|| self.load().map_err(Error::Device)).clone()
    }

    fn load(&self) -> std::result::Result<(), String> {
        let Self { title, remedy, .. } = self;
        let names: Vec<String> = self.stems.iter().flat_map(|stem| cudarc::get_lib_name_candidates(stem)).collect();
        // Once a library is loaded by its path, the loader also finds it by its bare name, as `cudarc` asks for it.
        let _found = find(title, &names, remedy)?;
        let Some(_by_name) = names.iter().find_map(|name| open(Path::new(name)).ok()) else {
            return Err(not_found(title, "", remedy));
        };
        // SAFETY: the loader has just found the library under one of the names that `cudarc` tries.
        let library = unsafe { (self.loaded)() };
        // SAFETY: the address is not used.
        let is_missing = |symbol: &&str| unsafe { library.get::<*const ()>(symbol.as_bytes()) }.is_err();
        match self.symbols.split_whitespace().find(is_missing) {
            Some(symbol) => Err(format!("this version of {title} lacks {symbol}: {remedy}")),
            None => Ok(()),
        }
    }
}

/// Loads the first file with one of `names`: from the user's folders, by the system's loader, or from the usual folders.
pub(crate) fn find(title: &str, names: &[String], remedy: &str) -> std::result::Result<libloading::Library, String> {
    let within = |folders: Vec<PathBuf>| -> Vec<PathBuf> {
        let files = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        files.filter(|file| file.is_file()).collect()
    };
    let chosen = within(env::var_os(PATH_VARIABLE).map_or(Vec::new(), |list| env::split_paths(&list).collect()));
    let mut damage = String::new();
    let mut candidates = chosen.into_iter().chain(names.iter().map(PathBuf::from)).chain(within(usual_folders()));
    let found = candidates.find_map(|file| {
        open(&file).inspect_err(|_| damage.extend(file.is_file().then(|| format!("; {file:?} does not load")))).ok()
    });
    found.ok_or_else(|| not_found(title, &damage, remedy))
}

fn not_found(title: &str, damage: &str, remedy: &str) -> String {
    format!("{title} was not found{damage}: {remedy}, or name its folder in {PATH_VARIABLE}")
}

fn open(file: &Path) -> std::result::Result<libloading::Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries have no initialisers with preconditions.
    unsafe { libloading::Library::new(file) }
}

/// Where toolkits, conda and pip put the libraries.
fn usual_folders() -> Vec<PathBuf> {
    let roots = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(env::var);
    let patterns = roots.chain(["/usr/local/cuda".into(), "/usr/local".into()]).flat_map(|root| {
        ["lib64", "lib", "bin", "lib/python3*/*-packages/nvidia/*/lib"]
            .map(|tail| format!("{}/{tail}", glob::Pattern::escape(&root)))
    });
    patterns.flat_map(|pattern| glob::glob(&pattern)).flatten().flatten().collect()
}
