//! The bytes of a data file, gzipped or not.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use tapegrad_tensor::{Error, ErrorKind, Result, ensure};

/// Any file may unpack to this many bytes, and a larger one to `MOST_EXPANSION` times its size.
pub(super) const HARMLESS_BYTES: u64 = 64 << 20;
const MOST_EXPANSION: u64 = 20;

pub(super) fn read_unpacked(path: &Path) -> Result<Vec<u8>> {
    let packed = fs::read(path)?;
    if !packed.starts_with(&[0x1f, 0x8b]) {
        return Ok(packed);
    }
    let damaged =
        |error| Error::new(ErrorKind::Format, "", format!("its gzip stream is cut short or damaged: {error}"));
    let mut stream = MultiGzDecoder::new(&packed[..]);
    let mut bytes = Vec::new();
    stream.by_ref().take(HARMLESS_BYTES).read_to_end(&mut bytes).map_err(damaged)?;
    // The rest is first only counted, so that refusing a bomb takes no more memory than this.
    let room = (MOST_EXPANSION * packed.len() as u64).saturating_sub(HARMLESS_BYTES);
    let rest = io::copy(&mut stream.take(room + 1), &mut io::sink()).map_err(damaged)?;
    ensure!(rest <= room, Format, "", "it unpacks to over {MOST_EXPANSION} times its size; if you trust it, gunzip it");
    if rest > 0 {
        bytes.clear();
        MultiGzDecoder::new(&packed[..]).read_to_end(&mut bytes).map_err(damaged)?;
    }
    Ok(bytes)
}
