#![no_main]

use topofleet_fuzz::smp::{self, NodeInfo, PortInfo};

libfuzzer_sys::fuzz_target!(|mad: smp::Mad| {
    if let (_, Ok(data)) = smp::decode(&mad, true) {
        std::hint::black_box((NodeInfo::decode(&data), PortInfo::decode(&data).rate.megabits()));
        assert!(!smp::description(&data).contains(char::is_control));
    }
});
