//! Compares the time of reading a dump with that of `md5sum` on the same file:
//! `cargo bench -p topofleet-common -- DUMP`.

use std::{env, error::Error, process::Command, time::Instant};

use topofleet_common::{ibnetdiscover, text};

const RUNS: usize = 9;

fn main() -> Result<(), Box<dyn Error>> {
    let Some(path) = env::args().skip(1).find(|argument| !argument.starts_with('-')) else {
        eprintln!("name a dump, such as the fabric.txt that `topofleet-sim generate` writes");
        return Ok(());
    };
    let (mut reading, mut hashing) = (f64::MAX, f64::MAX);
    for _ in 0..RUNS {
        let start = Instant::now();
        std::hint::black_box(ibnetdiscover::read(text::open(&path)?, false)?);
        reading = reading.min(start.elapsed().as_secs_f64());

        let start = Instant::now();
        if !Command::new("md5sum").arg(&path).output()?.status.success() {
            return Err("md5sum failed".into());
        }
        hashing = hashing.min(start.elapsed().as_secs_f64());
    }
    let ratio = reading / hashing;
    println!("best of {RUNS}: read {reading:.3} s, md5sum {hashing:.3} s, ratio {ratio:.2}");
    Ok(())
}
