//! Where NVIDIA's libraries are looked for, and in which order.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{env, fs, iter};

use glob::Pattern;
use parking_lot::Mutex;

use super::{Dependency, Library};

/// Names folders that are searched before any other, separated as in `PATH`.
pub(super) const PATH_VARIABLE: &str = "TAPEGRAD_CUDA_PATH";
/// Names the folders that the system's loader tries first.
const LOADER_VARIABLE: &str = if cfg!(windows) { "PATH" } else { "LD_LIBRARY_PATH" };

static ADDED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Has `folder` searched after those of `TAPEGRAD_CUDA_PATH` and those added before, but ahead of the system's. A
/// library that has been looked for already is not looked for again.
pub fn add_folder(folder: PathBuf) {
    ADDED.lock().push(folder);
}

/// The copies of a library's main file, in the order in which they are tried. Each comes once.
pub(super) fn candidates(library: &Library) -> impl Iterator<Item = PathBuf> {
    let resident = Resident::list();
    let family = library.stems.iter().chain(library.parts);
    let in_use = family.flat_map(|stem| resident.named(stem)).filter_map(|file| Some(file.parent()?.to_owned()));
    let added = ADDED.lock().clone();
    let preferred = [folders_of(PATH_VARIABLE), added, in_use.collect(), folders_of(LOADER_VARIABLE)].concat();

    let mut seen = HashSet::new();
    within(preferred, library)
        .chain(file_names(library).filter_map(|name| ask_loader(&name)))
        .chain(iter::once_with(usual_folders).flat_map(|folders| within(folders, library)))
        // A toolkit's stubs have every function, for linking, and do nothing.
        .filter(|file| !file.parent().is_some_and(|folder| folder.ends_with("stubs")))
        .filter(move |file| seen.insert(resolved(file)))
}

/// The files of a part of the library whose main file is `main`.
pub(super) fn part(main: &Path, stem: &str) -> Vec<PathBuf> {
    beside(main, ".", stem)
}

/// The files of a dependency in the installation that `main` belongs to.
pub(super) fn dependency(main: &Path, &Dependency { stem, package }: &Dependency) -> Vec<PathBuf> {
    let files = part(main, stem);
    let libraries = if cfg!(windows) { "bin" } else { "lib" };
    if files.is_empty() { beside(main, &format!("../../{package}/{libraries}"), stem) } else { files }
}

/// The files of `stem` in a folder that is given relative to that of `main`, or else to that of the file it links to.
fn beside(main: &Path, relative: &str, stem: &str) -> Vec<PathBuf> {
    let pattern = format!("{relative}/{}", file_pattern(stem));
    let mut listings = [main.to_owned(), resolved(main)].into_iter().filter_map(|file| {
        let folder = file.parent().filter(|folder| folder.is_dir())?;
        Some(matching(folder, &pattern))
    });
    listings.find(|files| !files.is_empty()).unwrap_or_default()
}

/// The libraries that this process has loaded. Only Linux tells, so elsewhere the list is empty.
pub(super) struct Resident(BTreeSet<PathBuf>);

impl Resident {
    pub(super) fn list() -> Self {
        let maps = fs::read("/proc/self/maps").unwrap_or_default();
        // A line that maps a file ends with its path, whose links are resolved.
        let path = |line: &str| Some(PathBuf::from(&line[line.find('/')?..]));
        Self(String::from_utf8_lossy(&maps).lines().filter_map(path).collect())
    }

    pub(super) fn has(&self, file: &Path) -> bool {
        self.0.contains(file)
    }

    pub(super) fn named<'a>(&'a self, stem: &str) -> impl Iterator<Item = &'a PathBuf> + use<'a> {
        let pattern = Pattern::new(&file_pattern(stem)).expect("a stem is a valid pattern");
        self.0.iter().filter(move |file| pattern.matches(&name_of(file)))
    }

    /// A loaded file that is none of `files`, but that the loader would take for one: `libcublasLt.so.13.1.0` answers
    /// to `libcublasLt.so.13`.
    pub(super) fn rival_of(&self, files: &[PathBuf]) -> Option<&PathBuf> {
        let own: Vec<_> = files.iter().map(|file| resolved(file)).collect();
        let answers_to_one = |other: &Path| files.iter().any(|file| name_of(other).starts_with(&name_of(file)));
        self.0.iter().find(|other| answers_to_one(other) && !own.contains(other))
    }
}

/// The file that the system's loader has under a bare name. It tells only by loading it.
fn ask_loader(name: &str) -> Option<PathBuf> {
    let before = Resident::list();
    let _loaded = super::open(Path::new(name)).ok()?;
    let after = Resident::list();
    if after.0.is_empty() {
        return Some(name.into());
    }
    // The name may be a link to one with another version, as `libcuda.so.1` is to `libcuda.so.580.65.06`.
    let unversioned = name.split_inclusive(".so").next()?;
    after.0.into_iter().find(|file| !before.has(file) && name_of(file).starts_with(unversioned))
}

/// Where toolkits, conda and pip put the libraries.
fn usual_folders() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().flat_map(folders_of);
    let roots = named.chain(["/usr/local/cuda".into(), "/usr/local".into()]);
    let tails: &[&str] = match cfg!(windows) {
        // CUDA 13 has moved its libraries one folder down.
        true => &["bin/x64", "bin", "Library/bin", "Lib/*/nvidia/*/bin/x86_64", "Lib/*/nvidia/*/bin"],
        false => &["lib64", "lib", "lib/python3*/*-packages/nvidia/*/lib"],
    };
    roots.flat_map(|root| tails.iter().flat_map(move |tail| matching(&root, tail))).collect()
}

/// The folders in an environment variable. An empty entry does not stand for the working folder.
fn folders_of(variable: &str) -> Vec<PathBuf> {
    let list = env::var_os(variable).unwrap_or_default();
    env::split_paths(&list).filter(|folder| !folder.as_os_str().is_empty()).collect()
}

fn within(folders: Vec<PathBuf>, library: &Library) -> impl Iterator<Item = PathBuf> {
    let files = folders.into_iter().flat_map(|folder| file_names(library).map(move |name| folder.join(name)));
    files.filter(|file| file.is_file())
}

/// The names that a library's main file may have. `cudarc` knows them for each system, but not with the versions
/// of NCCL, or of CUDA 12's NVRTC on Windows.
fn file_names(library: &Library) -> impl Iterator<Item = String> {
    let other = |stem| if cfg!(windows) { format!("{stem}64_120_0.dll") } else { format!("lib{stem}.so.2") };
    let names = move |stem| cudarc::get_lib_name_candidates(stem).into_iter().chain([other(stem)]);
    library.stems.iter().copied().flat_map(names)
}

/// Matches the names of a stem's files that have a version, which are those that libraries ask each other for.
fn file_pattern(stem: &str) -> String {
    if cfg!(windows) { format!("{stem}64_*.dll") } else { format!("lib{stem}.so.[0-9]*") }
}

fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", Pattern::escape(&folder.to_string_lossy()));
    glob::glob(&pattern).into_iter().flatten().flatten().collect()
}

fn resolved(file: &Path) -> PathBuf {
    fs::canonicalize(file).unwrap_or_else(|_| file.to_owned())
}

fn name_of(file: &Path) -> String {
    file.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
