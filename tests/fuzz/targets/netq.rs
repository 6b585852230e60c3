#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(data) = topofleet_fuzz::formats::netq(bytes) {
        topofleet_fuzz::check(&data.cabling);
    }
});
