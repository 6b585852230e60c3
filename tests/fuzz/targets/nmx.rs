#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok((nodes, gpus, partitions)) = serde_json::from_slice::<(Vec<_>, Vec<_>, _)>(bytes) {
        let trays = topofleet_fuzz::formats::nmx::trays(&nodes, &gpus, partitions);
        assert_eq!(trays.len(), nodes.len());
    }
});
