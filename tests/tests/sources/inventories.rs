//! NetBox and Nautobot, as a cabling plan and as a source.

use topofleet::{
    core::Content,
    sources::{
        Fetch,
        remote::inventory::{NAUTOBOT, NETBOX, Source},
    },
};
use topofleet_common::{Timestamp, service::config};
use topofleet_sim::{
    Spec,
    model::partition,
    servers::{Api, TOKEN, Trouble},
};
use topofleet_tests::{Aggregator, write};
use topofleet_topology::{Kind, Ledger, PlanSource, Settings, TopologyPlan};

use crate::{Manager, model, plan, pods};

const INVENTORIES: [Api; 2] = [Api::Netbox, Api::Nautobot];

async fn fetch(manager: &Manager, more: &str) -> Result<Content, String> {
    let config =
        config::parse(&format!("{}{more}", manager.settings), "test").expect("good settings");
    let dialect = if manager.api == Api::Netbox { NETBOX } else { NAUTOBOT };
    let fetched = Source::new(config, dialect).expect("good settings").fetch().await;
    fetched.map_err(|error| format!("{:#}", error.cause))
}

#[tokio::test]
async fn as_a_source_it_gives_the_tree() {
    for api in INVENTORIES {
        let cluster = model(Spec::spectrum_x);
        let manager = Manager::start(api, &cluster).await;
        let Ok(Content::Fabric(data)) = fetch(&manager, "as = 'source'\nsites = ['Hall 1']").await
        else {
            panic!("no cabling");
        };
        assert_eq!(data.cabling.switches.len(), cluster.switches.len());
        let plan = plan([(*data).clone()]);
        assert_eq!(
            partition(plan.topology.groups.iter().map(|it| &it.nodes)),
            cluster.true_groups()
        );
        assert_eq!(partition(&pods(&plan)), cluster.true_pods());
    }
}

#[tokio::test]
async fn as_a_plan_it_names_a_swap_with_its_rack() {
    for (api, spec) in INVENTORIES.into_iter().zip([Spec::gb200, Spec::spectrum_x]) {
        let mut cluster = model(spec);
        let manager = Manager::start(api, &cluster).await;
        let Ok(Content::Plan(plan)) = fetch(&manager, "").await else { panic!("no plan") };
        cluster.cross_cables((0, 1), (1, 1));
        let mut evidence = cluster.evidence(Timestamp(0));
        evidence.plans.insert("inventory".into(), PlanSource { plan, error: None });
        let found =
            TopologyPlan::new(evidence, &Settings::default(), &Ledger::default(), Timestamp(0))
                .findings();
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.kind)),
            [Kind::PlanMismatch],
            "{found:#?}"
        );
        assert!(found[0].message.contains("rack R1, U7"), "{}", found[0].message);
    }
}

#[tokio::test]
async fn part_of_a_list_is_a_failure() {
    for api in INVENTORIES {
        let manager = Manager::start(api, &model(Spec::spectrum_x)).await;
        for (trouble, more, expected) in [
            (Some(Trouble::RepeatsPage), "page-size = 10", "repeats an earlier one"),
            (Some(Trouble::LosesPages), "", "but lists 50"),
            (Some(Trouble::Body(r#"{"count": 0, "results": []}"#)), "", "it lists no device"),
            (Some(Trouble::Body("")), "", "the reply is empty"),
            (Some(Trouble::CutShort), "", "cut short"),
            (Some(Trouble::Status { code: 500, retry_after: None }), "", "refused Token ***"),
            (
                Some(Trouble::Redirect("https://127.0.0.1:1".into())),
                "",
                "redirects are not followed",
            ),
            (None, "sites = ['Hall 2']", "check `sites`"),
            (None, "switch-roles = ['Leaf']", "no device has the role \"Leaf\""),
            (None, "roles = ['gpu server']", "no cable joins"),
        ] {
            manager.server.misbehave(trouble);
            let error = fetch(&manager, more).await.unwrap_err();
            assert!(error.contains(expected) && !error.contains(TOKEN), "{error}");
        }
    }
}

#[test]
fn the_daemon_checks_a_dump_against_netbox() {
    let (runtime, mut cluster) = (tokio::runtime::Runtime::new().unwrap(), model(Spec::gb200));
    let netbox = runtime.block_on(Manager::start(Api::Netbox, &cluster));
    cluster.pull_cable(3, 0);
    let folder = netbox.folder.path();
    let config = write(folder.join("topofleet.toml"), format!("[[netbox]]\n{}", netbox.settings));
    let dump = write(folder.join("fabric.txt"), cluster.ibnetdiscover());
    let flags = ["--config", config.to_str().unwrap(), "--fabric", dump.to_str().unwrap()];
    let aggregator = Aggregator::start(folder, flags);
    let finding = aggregator.wait_for_finding("plan-missing");
    assert_eq!(finding["nodes"], serde_json::json!([cluster.nodes[3].name]));
    assert!(aggregator.ask(["status"]).stdout.contains("plan:netbox"));
}
