#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok((links, switches, hosts)) = serde_json::from_slice::<(Vec<_>, Vec<_>, Vec<_>)>(bytes)
        && let Ok(cabling) = topofleet_fuzz::formats::ufm::cables(&links, &switches, &hosts)
    {
        topofleet_fuzz::check(&cabling);
    }
});
