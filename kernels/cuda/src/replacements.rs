//! Kernel sources from a folder, in place of the built-in ones. They let a kernel be changed and timed on a machine
//! that has a GPU but no Rust.

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, io};

use tapegrad_core::{Error, Result};

use crate::catalog::{HEADERS, SOURCES, Source};

/// Names a folder whose `.cu` and `.cuh` files are compiled in place of those of the same names.
const FOLDER_VARIABLE: &str = "TAPEGRAD_CUDA_SOURCES";

/// The file that is compiled for a built-in one: its replacement, or else itself.
pub fn current(source: Source) -> Result<Source> {
    static REPLACEMENTS: LazyLock<Result<Vec<Source>>> = LazyLock::new(|| {
        let Some(folder) = env::var_os(FOLDER_VARIABLE).filter(|folder| !folder.is_empty()) else {
            return Ok(Vec::new());
        };
        read(Path::new(&folder))
            .map_err(|cause| Error::Device(format!("{FOLDER_VARIABLE} is {}: {cause}", folder.display())))
    });
    let replacements = REPLACEMENTS.as_ref().map_err(Clone::clone)?;
    Ok(replacements.iter().copied().find(|replacement| replacement.name == source.name).unwrap_or(source))
}

/// A file that replaces nothing is an error, or the built-in kernel would be timed in place of the new one.
fn read(folder: &Path) -> io::Result<Vec<Source>> {
    let mut replacements = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "cu" || extension == "cuh") {
            let replacement = read_file(&path).map_err(|cause| format!("{}: {cause}", path.display()));
            replacements.push(replacement.map_err(io::Error::other)?);
        }
    }
    if replacements.is_empty() {
        return Err(io::Error::other("it has no .cu or .cuh file"));
    }
    Ok(replacements)
}

fn read_file(path: &Path) -> io::Result<Source> {
    let Some(original) = SOURCES.iter().chain(HEADERS).find(|source| path.ends_with(source.name)) else {
        return Err(io::Error::other("no built-in file has this name"));
    };
    let text = fs::read_to_string(path)?;
    if text.contains('\0') {
        return Err(io::Error::other("it holds a NUL character"));
    }
    Ok(Source { name: original.name, text: text.leak() })
}
