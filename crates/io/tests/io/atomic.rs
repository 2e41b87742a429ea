use std::{fs, io};

use tapegrad_io::write_atomically;
use tapegrad_tensor::{ErrorKind, Result};

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    fs::write(&path, "old")?;
    let failure = write_atomically(&path, |out| {
        out.write_all(&[0; 100_000])?;
        assert_eq!(fs::read(&path)?, b"old");
        Err(io::Error::from(io::ErrorKind::StorageFull).into())
    });
    assert_eq!(failure.unwrap_err().kind(), ErrorKind::Io);
    assert_eq!((fs::read_to_string(&path)?, fs::read_dir(&folder)?.count()), ("old".into(), 1));
    Ok(())
}

#[test]
fn a_save_removes_what_a_killed_one_left_but_not_what_a_live_one_holds() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("file");
    fs::write(folder.path().join(".file.abcdef.partial"), "abandoned")?;
    write_atomically(&path, |out| {
        out.write_all(&[1; 100_000])?;
        write_atomically(&path, |out| Ok(out.write_all(b"inner")?))
    })?;
    assert_eq!((fs::read(&path)?.len(), fs::read_dir(&folder)?.count()), (100_000, 1));
    Ok(())
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_kept() -> Result<()> {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = tempfile::tempdir()?;
    let [plain, saved, link] = ["plain", "saved", "link"].map(|name| folder.path().join(name));
    let mode = |path| fs::metadata(path).map(|metadata| metadata.permissions().mode() & 0o777);
    fs::write(&plain, "")?;
    write_atomically(&saved, |_| Ok(()))?;
    assert_eq!(mode(&saved)?, mode(&plain)?);

    fs::set_permissions(&saved, fs::Permissions::from_mode(0o640))?;
    symlink(&saved, &link)?;
    write_atomically(&link, |out| Ok(out.write_all(b"new")?))?;
    assert_eq!((fs::read_to_string(&saved)?, mode(&saved)?), ("new".into(), 0o640));
    Ok(())
}
