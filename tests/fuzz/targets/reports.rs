#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = topofleet_fuzz::formats::reports(bytes);
});
