use std::time::Duration;

use tapegrad_core::Recent;

/// Whether `key` was kept. Its value weighs as much as it says.
fn was_kept(cache: &Recent<usize, usize>, key: usize) -> bool {
    let mut was_made = false;
    let make = || {
        was_made = true;
        Ok::<_, ()>(key)
    };
    assert_eq!(cache.get_or_make(key, make), Ok(key));
    !was_made
}

#[test]
fn the_least_recently_used_values_make_room() {
    let cache = Recent::new(10, |&value| value);
    let kept = [3, 4, 3, 5, 3, 5, 4, 11, 11].map(|key| was_kept(&cache, key));
    assert_eq!(kept, [false, false, true, false, true, true, false, false, false]);
}

#[test]
fn failures_and_old_values_are_not_kept() {
    let cache = Recent::new(10, |&value| value);
    assert_eq!(cache.get_or_make(1, || Err("no room")), Err("no room"));
    assert!(!was_kept(&cache, 1));
    assert!(cache.drop_unused_for(Duration::from_secs(3600)));
    assert!(was_kept(&cache, 1));
    assert!(!cache.drop_unused_for(Duration::ZERO));
    assert!(!was_kept(&cache, 1));
}
