//! An event file: a series of records, each with its length and checksums.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crc::{CRC_32_ISCSI, Crc};
use prost::Message;

use super::event::{Event, What};

#[derive(Debug)]
pub(super) struct EventFile {
    pub(super) path: PathBuf,
    file: File,
    /// Where its last whole record ends.
    len: u64,
}

impl EventFile {
    /// A new file in `folder`. TensorBoard reads a folder's files in the order of their names, so the name is the time.
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let now = now();
        let name =
            format!("events.out.tfevents.{:010}.{:09}.{}", now.as_secs(), now.subsec_nanos(), std::process::id());
        let path = folder.join(name);
        let mut file = Self { file: File::options().append(true).create_new(true).open(&path)?, path, len: 0 };
        file.append(0, What::FileVersion("brain.Event:2".into()))?;
        Ok(file)
    }

    /// Hands one whole record to the system, so that it outlives this process.
    pub(super) fn append(&mut self, step: i64, what: What) -> io::Result<()> {
        let event = Event { wall_time: now().as_secs_f64(), step, what: Some(what) }.encode_to_vec();
        let len = (event.len() as u64).to_le_bytes();
        let record = [&len[..], &checksum(&len), &event, &checksum(&event)].concat();
        if let Err(error) = self.file.write_all(&record) {
            // A reader stops at part of a record, which would hide all that comes once the disk has room again.
            _ = self.file.set_len(self.len);
            return Err(error);
        }
        self.len += record.len() as u64;
        Ok(())
    }
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// CRC-32C, scrambled as the format demands.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    static CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);
    CRC.checksum(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}
