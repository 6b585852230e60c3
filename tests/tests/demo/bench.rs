//! The benchmark runs to its end at a small size. Its times are not judged here.

use tempfile::tempdir;
use topofleet_tests::finish;

use crate::sim;

#[test]
fn each_figure_is_judged_and_a_miss_sets_the_exit_code() {
    let folder = tempdir().unwrap();
    let done = finish(&mut sim(folder.path(), "bench --shrink 500 --only render,plan,change"));
    let count = |verdict| done.stdout.lines().filter(|line| line.ends_with(verdict)).count();
    assert_eq!(count("holds") + count("MISSED"), 9, "{done:?}");
    assert_eq!(done.code, Some((count("MISSED") > 0).into()), "{done:?}");
}

#[test]
fn a_crash_and_a_tenth_of_the_fleet_rebooting_write_no_file() {
    let folder = tempdir().unwrap();
    let done = finish(&mut sim(folder.path(), "bench --shrink 100 --only recovery"));
    let counts =
        done.stdout.lines().filter(|line| line.contains(" written ") || line.contains(" made "));
    assert_eq!(counts.filter(|line| line.ends_with("holds")).count(), 3, "{done:?}");
}

#[test]
fn missing_binaries_are_named() {
    let folder = tempdir().unwrap();
    let refusal = finish(&mut sim(folder.path(), "bench --binaries nowhere")).refusal();
    assert!(refusal.contains("nowhere/topofleet is not built"), "{refusal}");
}
