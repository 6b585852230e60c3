#![no_main]

use topofleet_common::ibnetdiscover::{read, write};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(cabling) = read(bytes, true) else { return };
    topofleet_fuzz::check(&cabling);
    assert_eq!(read(bytes, false).is_err(), cabling.partial);
    let mut text = Vec::new();
    write(&cabling, &mut text).expect("what was read can be written");
    let again = read(&text[..], true).expect("what was written can be read");
    assert_eq!(again.switches.len(), cabling.switches.len());
});
