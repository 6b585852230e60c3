#![no_main]

use topofleet_common::Timestamp;
use topofleet_fuzz::formats;
use topofleet_topology::{Evidence, Ledger, TopologyPlan, PlanSource, Settings, Source};

const DUMP: &[u8] = include_bytes!("../seeds/ibnetdiscover/default");

// A plan's names get their meaning from a fabric, so it is compared with one too.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(plan) = formats::plan::read(bytes, true) else { return };
    let mut ends = plan.cables.iter().flat_map(|cable| &cable.ends);
    assert!(ends.all(|end| plan.written(end).is_some()), "an index leads nowhere");
    let data = formats::cabling(DUMP, true).expect("the seed is a dump").into();
    let evidence = Evidence {
        sources: [("dump".into(), Source { data, ..Source::default() })].into(),
        plans: [("plan".into(), PlanSource { plan: plan.into(), error: None })].into(),
        ..Evidence::default()
    };
    TopologyPlan::new(evidence, &Settings::default(), &Ledger::default(), Timestamp(0)).findings();
});
