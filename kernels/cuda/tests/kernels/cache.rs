//! The on-disk cache, under damage and under many writers.

use std::{fs, thread};

use tapegrad_cuda::cache::Cache;

#[test]
fn an_entry_is_made_once() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache(Some(folder.path().join("not/yet/there")));
    assert_eq!(cache.get_or_make("key", || Ok(vec![1, 2])), Ok(vec![1, 2]));
    assert_eq!(cache.get_or_make("key", || Ok(vec![3])), Ok(vec![1, 2]));
    assert_eq!(cache.get_or_make("other", || Ok(vec![3])), Ok(vec![3]));
}

#[test]
fn a_damaged_entry_is_made_again() {
    let folder = tempfile::tempdir().unwrap();
    let cache = Cache(Some(folder.path().into()));
    let damages: [fn(&mut Vec<u8>); 3] = [Vec::clear, |bytes| bytes.truncate(30), |bytes| bytes[20] ^= 1];
    cache.get_or_make("key", || Ok(vec![0; 40])).unwrap();
    for (damage, value) in damages.into_iter().zip(1..) {
        let file = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();
        assert_eq!(cache.get_or_make("key", || Ok(vec![value; 40])), Ok(vec![value; 40]));
        assert_eq!(cache.get_or_make("key", || Ok(Vec::new())), Ok(vec![value; 40]));
    }
}

#[test]
fn a_folder_that_cannot_be_written_only_costs_time() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(Cache(Some(file.path().into())).get_or_make("key", || Ok(vec![7])), Ok(vec![7]));
}

#[test]
fn racing_writers_never_show_a_mixture() {
    let folder = tempfile::tempdir().unwrap();
    let cache = &Cache(Some(folder.path().into()));
    thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                for key in 0..20 {
                    let bytes = cache.get_or_make(&key.to_string(), || Ok(vec![writer; 10_000])).unwrap();
                    assert_eq!(bytes, vec![bytes[0]; 10_000]);
                }
            });
        }
    });
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 20);
}
