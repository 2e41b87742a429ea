//! Replacing a file in one step.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufWriter, ErrorKind, Write};
use std::path::Path;

use tapegrad_tensor::Result;

use crate::about_file;

const SUFFIX: &str = ".partial";

/// Creates or replaces a file with what `write` writes. Whatever happens, be it an error, a full disk, a kill or a
/// power cut, the path holds either all of the old contents or all of the new.
///
/// The bytes go to a hidden file in the same folder, which is synced and then renamed. If a kill leaves that file
/// behind, the next save to the same path removes it.
#[track_caller]
pub fn write_atomically(path: impl AsRef<Path>, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    about_file("write_atomically", path.as_ref(), || replace(path.as_ref(), |out| write(out)))
}

pub(crate) fn replace(path: &Path, write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<()> {
    let fill = |file: &File| -> Result<()> {
        let mut out = BufWriter::new(file);
        write(&mut out)?;
        Ok(out.flush()?)
    };
    let old = fs::metadata(path).ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        // Renaming would replace the pipe or the device itself.
        return fill(&File::create(path)?);
    }
    // A link keeps pointing where it did.
    let path = if old.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
    let folder = path.parent().unwrap_or(&path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let prefix = format!(".{}.", &name[..name.floor_char_boundary(200)]);
    remove_abandoned(folder, &prefix);

    let create = |path: &Path| File::create_new(path);
    let mut partial = tempfile::Builder::new().prefix(&prefix).suffix(SUFFIX).make_in(folder, create)?;
    // On a file system without locks, `remove_abandoned` gets none either.
    _ = partial.as_file().lock();
    if let Some(old) = old {
        partial.as_file().set_permissions(old.permissions())?;
    }
    fill(partial.as_file())?;
    partial.as_file().sync_all()?;
    // On Windows, the standard library's rename can replace a file that is open, and that of `tempfile` cannot.
    fs::rename(partial.path(), &path)?;
    partial.disable_cleanup(true);
    // A lock on Windows keeps readers out too.
    drop(partial);
    sync_folder(folder)
}

/// Makes a rename in `folder` durable, if the file system and our rights allow that.
fn sync_folder(folder: &Path) -> Result<()> {
    let opened = std::cfg_select! {
        windows => {{
            use std::os::windows::fs::OpenOptionsExt;
            const FILE_FLAG_BACKUP_SEMANTICS: u32 = 0x0200_0000;
            File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(folder)
        }}
        _ => File::open(folder),
    };
    match opened.map(|folder| folder.sync_all()) {
        // The network file systems of macOS and Windows refuse in many ways, so only Linux's answer tells of a fault.
        Ok(Err(error)) if cfg!(target_os = "linux") && error.kind() != ErrorKind::InvalidInput => Err(error.into()),
        _ => Ok(()),
    }
}

/// A live writer locks its file before it writes a byte, so one that has bytes and no lock is abandoned.
fn remove_abandoned(folder: &Path, prefix: &str) {
    let is_partial =
        |name: OsString| name.to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(SUFFIX));
    for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| is_partial(entry.file_name())) {
        let has_bytes = entry.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() > 0);
        if has_bytes && File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            _ = fs::remove_file(entry.path());
        }
    }
}
