//! The form of the logs. `scripts/check_tensorboard.py` has TensorBoard itself read some.

use std::fs;
use std::path::{Path, PathBuf};

use tapegrad_tensor::{Result, Tensor};
use tapegrad_train::SummaryWriter;

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn holds(path: &Path, part: &[u8]) -> Result<bool> {
    Ok(fs::read(path)?.windows(part.len()).any(|window| window == part))
}

#[test]
fn each_call_is_in_the_file_at_once_and_a_second_writer_has_a_later_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let first = SummaryWriter::new(&folder)?;
    first.add_scalar("loss", Tensor::new([0.25])?, 3)?;
    let second = SummaryWriter::new(&folder)?;
    second.add_text("note", "# a_b <i>*c*\n1. d", 0)?;

    let [earlier, later] = &files(folder.path())?[..] else { panic!("there should be two files") };
    assert!(holds(earlier, &[b"loss\x15", &0.25f32.to_le_bytes()[..]].concat())?);
    assert!(holds(later, b"&#35; a_b &#60;i&#62;&#42;c&#42;  \n1&#46; d")?);
    Ok(())
}

#[test]
fn what_cannot_be_logged_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let writer = SummaryWriter::new(&folder)?;
    let pair = Tensor::new([1.0, f64::NAN])?;
    assert!(writer.add_scalar("loss", &pair, 0).unwrap_err().message().contains("\"loss\" has shape [2]"));
    assert!(writer.add_histogram("w", &pair, 0).unwrap_err().message().contains("\"w\" must be finite"));
    writer.add_histogram("constant", Tensor::ones(3)?, 0)?;
    assert!(SummaryWriter::new(&files(folder.path())?[0]).unwrap_err().message().contains("tfevents"));
    Ok(())
}
