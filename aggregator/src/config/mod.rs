//! The aggregator's configuration: one TOML file, in which each module has its own table.

mod hooks;
mod outputs;
mod providers;
mod publish;
mod webhook;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
pub use hooks::Hooks;
pub use publish::Publish;
use serde::Deserialize;
use topofleet_common::service;
use topofleet_topology::{Settings, health, hostlist};

use crate::{
    api,
    core::{self, Scheduler, Seed, SourceId, Timing, drains::Policy},
    engines::{Engine, file, kubernetes, slurm},
    fleet,
    sources::{Inputs, Table, ibnetdiscover, remote, sweep},
    standby,
    store::Retention,
};

pub const DEFAULT_PATH: &str = "/etc/topofleet/topofleet.toml";
pub const DEFAULT_STATE_DIR: &str = "/var/lib/topofleet";
/// In all hostlists together: each node of the largest cluster sixteen times.
const MOST_NAMES: usize = 4 * hostlist::MAX_NAMES;

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    /// The file that it was read from.
    #[serde(skip)]
    pub path: Option<PathBuf>,
    pub state_dir: PathBuf,
    pub publish: Vec<Publish>,
    pub inputs: Inputs,
    pub topology: Settings,
    pub settle: Timing,
    pub link_health: health::Settings,
    pub history: Retention,
    pub hooks: Hooks,
    pub fleet: fleet::Config,
    pub quarantine: Policy,
    pub standby: Option<standby::Config>,
    pub http: api::Config,
    pub sweep: sweep::Config,
    pub slurm: slurm::Config,
    pub kubernetes: kubernetes::Config,
    pub ibnetdiscover: Vec<ibnetdiscover::Config>,
    pub netq: Vec<remote::netq::Config>,
    pub nmx: Vec<remote::nmx::Config>,
    pub ufm: Vec<remote::ufm::Config>,
    pub netbox: Vec<remote::inventory::Netbox>,
    pub nautobot: Vec<remote::inventory::Nautobot>,
    pub site: Vec<remote::site::Config>,
    pub cloud: Vec<remote::cloud::Config>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            path: None,
            state_dir: DEFAULT_STATE_DIR.into(),
            publish: Vec::new(),
            inputs: Inputs::default(),
            topology: Settings::default(),
            settle: Timing::default(),
            link_health: health::Settings::default(),
            history: Retention::default(),
            hooks: Hooks::default(),
            fleet: fleet::Config::default(),
            quarantine: Policy::default(),
            standby: None,
            http: api::Config::default(),
            sweep: sweep::Config::default(),
            slurm: slurm::Config::default(),
            kubernetes: kubernetes::Config::default(),
            ibnetdiscover: Vec::new(),
            netq: Vec::new(),
            nmx: Vec::new(),
            ufm: Vec::new(),
            netbox: Vec::new(),
            nautobot: Vec::new(),
            site: Vec::new(),
            cloud: Vec::new(),
        }
    }
}

impl Config {
    /// Reads the named file, or else the default one if it exists.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let default = Path::new(DEFAULT_PATH);
        let config = service::config::load_with(path, default, Self::parse)?;
        Ok(Self { path: Some(path.unwrap_or(default).into()), ..config })
    }

    /// Hostlists are expanded as they are parsed, so their names are counted first.
    fn parse(text: &str, origin: &str) -> Result<Self> {
        let mut names = 0_usize;
        for (number, line) in
            (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'))
        {
            let lists = line.split(['"', '\'']).filter(|part| part.contains('['));
            names = lists.map(hostlist::count).fold(names, usize::saturating_add);
            ensure!(
                names <= MOST_NAMES,
                "reading {origin}, line {number}: its hostlists are over the limit of {MOST_NAMES} names"
            );
        }
        service::config::parse(text, origin)
    }

    /// Checks what the types cannot. It contacts nothing.
    pub fn validate(&self) -> Result<()> {
        self.inputs.validate()?;
        self.settle.validate().context("[settle]")?;
        self.link_health.validate().map_err(anyhow::Error::msg).context("[link-health]")?;
        self.history.validate().context("[history]")?;
        let webhook = self.hooks.webhook.as_ref();
        webhook.map_or(Ok(()), |it| it.validate()).context("[hooks.webhook]")?;
        self.fleet.validate().context("[fleet]")?;
        self.quarantine.validate().context("[quarantine]")?;
        self.standby.as_ref().map_or(Ok(()), standby::validate).context("[standby]")?;
        self.sweep.validate().context("[sweep]")?;
        self.http.validate().context("[http]")?;
        self.slurm.validate().context("[slurm]")?;
        self.kubernetes_engine().as_ref().unwrap_or(&self.kubernetes).validate()?;
        let mut names = BTreeSet::new();
        for name in self.sources() {
            ensure!(names.insert(name.clone()), "two sources are called {name}; give one a `name`");
        }
        let mut paths = BTreeSet::new();
        for path in self.published_files() {
            self.check_output(&path)?;
            let new = paths.insert(outputs::resolve(&path));
            ensure!(new, "{} is published twice; each format needs its own file", path.display());
        }
        Ok(())
    }

    /// The list of sources. The pattern is whole, so a new table does not compile until it is here.
    pub fn source_tables(&self) -> Vec<&dyn Table> {
        fn each<T: Table>(tables: &[T]) -> impl Iterator<Item = &dyn Table> {
            tables.iter().map(|table| table as _)
        }
        #[rustfmt::skip]
        let Self {
            path: _, state_dir: _, publish: _, inputs: _, topology: _, settle: _, history: _, hooks: _,
            fleet: _, http: _, sweep: _, slurm: _, kubernetes: _, quarantine: _, link_health: _,
            standby: _,
            ibnetdiscover, netq, nmx, ufm, site,
            netbox, nautobot, cloud,
        } = self;
        each(ibnetdiscover)
            .chain(each(netq))
            .chain(each(nmx))
            .chain(each(ufm))
            .chain(each(netbox))
            .chain(each(nautobot))
            .chain(each(site))
            .chain(each(cloud))
            .collect()
    }

    /// The list of engines that are on.
    pub fn engines(&self) -> Vec<Box<dyn Engine>> {
        let mut engines = Vec::<Box<dyn Engine>>::new();
        for target in &self.publish {
            if let Publish::File(format, path) = target.clone() {
                let (slurm, slurm_conf) = (self.slurm.clone(), self.inputs.slurm_conf.clone());
                engines.push(Box::new(file::Config { format, path, slurm, slurm_conf }));
            }
        }
        engines.extend(self.slurm.enabled().then(|| Box::new(self.slurm.clone()) as _));
        engines.extend(
            self.kubernetes_engine()
                .map(|table| Box::new(kubernetes::Configured(table, self.state_dir.clone())) as _),
        );
        engines
    }

    /// Every source but the sweeps, which come and go with the fabrics, and the schedulers.
    pub fn sources(&self) -> Vec<SourceId> {
        let names = self.inputs.sources().into_iter().map(|file| file.id());
        let names = names.chain(self.source_tables().into_iter().map(Table::id));
        names.chain(self.engines().iter().filter_map(|engine| engine.source())).collect()
    }

    pub fn for_core(&self, seed: Option<Seed>) -> core::Settings {
        core::Settings {
            topology: self.topology.clone(),
            settle: self.settle,
            link_health: self.link_health,
            sources: self.sources().into_iter().collect(),
            measuring: (self.ibnetdiscover.iter())
                .map(|it| SourceId::Configured(it.name()))
                .collect(),
            sweeps: self.sweep.enabled,
            engines: self.engines().iter().map(|engine| engine.id()).collect(),
            lists_nodes: self.inputs.names_nodes(),
            list_is_a_file: self.inputs.names_nodes_in_a_file(),
            has_hook: !self.hooks.left_domain.is_empty(),
            quarantine: self.quarantine.clone(),
            drains_in: self.writable_schedulers(),
            seed,
        }
    }

    fn writable_schedulers(&self) -> Vec<Scheduler> {
        let slurm = matches!(self.slurm.apply, slurm::Apply::Separate | slurm::Apply::Direct);
        let kubernetes = self.kubernetes_engine().is_some_and(|table| !table.dry_run);
        let both = [slurm.then_some(Scheduler::Slurm), kubernetes.then_some(Scheduler::Kubernetes)];
        both.into_iter().flatten().collect()
    }

    pub fn for_api(&self) -> api::Setup {
        let files = self
            .publish
            .iter()
            .filter_map(|file| Some((core::EngineId::File(file.to_string()), file.path()?.into())));
        api::Setup {
            files: files.collect(),
            slurm: self.slurm.clone(),
            kubernetes: self.kubernetes.clone(),
            kubernetes_is_on: self.kubernetes_engine().is_some(),
            providers: self.providers(),
            trim_tiers: self.topology.trim_tiers,
            core: self.for_core(None).into(),
            reads_reports: !self.inputs.reports.is_empty(),
        }
    }

    /// `None` unless `publish` names it.
    pub fn kubernetes_engine(&self) -> Option<kubernetes::Config> {
        self.publish.contains(&Publish::Kubernetes).then(|| self.kubernetes.clone())
    }

    pub fn published_files(&self) -> Vec<PathBuf> {
        self.publish.iter().filter_map(Publish::path).map(Into::into).collect()
    }

    /// Puts back what only a restart can change, and names each such part that differed.
    pub fn keep_fixed_parts(&mut self, running: &Self) -> Vec<&'static str> {
        fn keep<T: PartialEq + Clone>(new: &mut T, running: &T) -> bool {
            std::mem::replace(new, running.clone()) != *running
        }
        // The file engines hold this path too.
        let moves_slurm_conf = self.inputs.slurm_conf != running.inputs.slurm_conf;
        if moves_slurm_conf {
            self.inputs.clone_from(&running.inputs);
        }
        let parts = [
            ("state-dir", keep(&mut self.state_dir, &running.state_dir)),
            ("publish", keep(&mut self.publish, &running.publish)),
            ("[fleet]", keep(&mut self.fleet, &running.fleet)),
            ("[http]", keep(&mut self.http, &running.http)),
            ("[standby]", keep(&mut self.standby, &running.standby)),
            ("[sweep]", keep(&mut self.sweep, &running.sweep)),
            ("[slurm]", keep(&mut self.slurm, &running.slurm)),
            ("[kubernetes]", keep(&mut self.kubernetes, &running.kubernetes)),
            ("[inputs] with another slurm-conf", moves_slurm_conf),
        ];
        parts.into_iter().filter_map(|(name, differed)| differed.then_some(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn parse(text: &str) -> Result<Config> {
        let config = Config::parse(text, "a.toml")?;
        config.validate()?;
        config.source_tables().into_iter().try_for_each(|table| table.build().map(drop))?;
        Ok(config)
    }

    #[test]
    fn contradictions_are_refused() {
        for (text, cause) in [
            ("publish = ['tree=/a', 'block=/a']", "/a is published twice"),
            ("publish = ['tree=/a']\n[inputs]\nslurm-conf = '/./a'", "/a is an input"),
            ("publish = ['ring=/a']", "line 1: `publish`"),
            ("[[ibnetdiscover]]\n[[ibnetdiscover]]", "two sources are called ibnetdiscover"),
            ("[[ibnetdiscover]]\ninterval = '0s'", "`interval` is under 1s"),
            ("[inputs]\nnodes = 'n[1-'", "reading --nodes"),
            ("[inputs]\nnodes = 'n1'\nslurm-conf = 'x'", "keep one"),
            ("[settle]\nquiet = '1m'", "[settle]"),
            ("[link-health]\nflaps = 1", "[link-health]: `flaps`"),
            ("[history]\ntopologies = 0", "[history]"),
            (
                "[topology.pin]\na = 'n[1-60000]x[1-4]'\nb = 'n[1-60000]y[1-40]'",
                "line 3: its hostlists are over",
            ),
            ("[setle]", "did you mean `settle`?"),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn a_reload_changes_only_what_is_safe() {
        let mut new = parse("state-dir = '/b'\n[settle]\nquiet = '2s'").unwrap();
        assert_eq!(new.keep_fixed_parts(&Config::default()), ["state-dir"]);
        assert_eq!(new.state_dir, Path::new(DEFAULT_STATE_DIR));
        assert_eq!(new.settle.quiet, Duration::from_secs(2));
    }
}
