#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(heard) = topofleet_fuzz::lldp::parse(bytes) {
        let _ = topofleet_fuzz::lldp::switch(&heard, ["eth0".to_owned()].iter());
    }
});
