//! Once a second: takes in new tokens and revocations, stores changed bindings in one transaction,
//! reloads a site's certificates and publishes the findings.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::{
    task::spawn_blocking,
    time::{MissedTickBehavior, interval},
};
use topofleet_topology::{Finding, Kind, Severity};

use super::{
    Shared,
    tls::{self, SiteFiles},
    trust::{Credential, Store, damaged_path, lost_path, now},
};

const TICK: Duration = Duration::from_secs(1);
/// Looking for lapsed bindings visits every one.
const TICKS_BETWEEN_PRUNES: u32 = 600;

/// Runs `work` off the async threads, one user of the store at a time.
pub async fn with_store<T: Send + 'static>(
    shared: &Arc<Shared>,
    work: impl FnOnce(&Shared, &mut Store) -> Result<T> + Send + 'static,
) -> Result<T> {
    let mut store = shared.store.clone().lock_owned().await;
    let shared = shared.clone();
    spawn_blocking(move || work(&shared, &mut store)).await?
}

/// Applies what the command line has changed, and disconnects whom it shuts out.
pub fn read_rules(shared: &Shared, store: &mut Store) -> Result<()> {
    let Some(rules) = store.changed_rules()? else { return Ok(()) };
    // A node can be revoked before its binding is stored, and its hardware must be noted from that.
    let caught_up = write_bindings(shared, store).and_then(|()| store.catch_up());
    let rules = store.rules().unwrap_or(rules);
    let state = &mut *shared.state();
    state.registry.set_rules(rules);
    for (key, agent) in &state.agents {
        if let Err(refusal) = state.registry.check_connected(key, &agent.node, agent.credential) {
            agent.connection.close(refusal);
            let peer = agent.connection.remote_address();
            state.notices.refused(refusal, peer, Some(&agent.node), None);
        }
    }
    caught_up
}

/// A binding that a crash loses before this is made again from its agent's certificate.
pub fn write_bindings(shared: &Shared, store: &mut Store) -> Result<()> {
    let changes = shared.state().registry.take_changes();
    store.write_bindings(&changes).inspect_err(|_| {
        shared.state().registry.mark_changed(changes.iter().map(|change| change.0.clone()));
    })
}

pub async fn run(shared: Arc<Shared>, state_dir: PathBuf, mut site_files: Option<SiteFiles>) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut site_fault, mut faults) = (None, Vec::new());
    for tick in (0..TICKS_BETWEEN_PRUNES).cycle() {
        ticks.tick().await;
        if tick == 0 {
            shared.state().registry.prune(now(), Instant::now());
        }
        let before = std::mem::take(&mut faults);
        let sync = |shared: &Shared, store: &mut Store| {
            store.follow_file()?;
            read_rules(shared, store).and(write_bindings(shared, store))
        };
        if let Err(error) = with_store(&shared, sync).await {
            let remedy = "Free space or repair the disk. Agents carry on meanwhile.";
            faults.push(fault(format!("The trust database failed: {error:#}."), remedy));
        }
        faults.extend(loss(&state_dir).await);
        if let Some(files) = &mut site_files
            && let Some(outcome) = reload_site(&shared, files).await
        {
            let remedy = "Correct the file. The certificates from before stay in use.";
            site_fault = outcome.err().map(|error| {
                fault(format!("The site's new certificates are not used: {error:#}."), remedy)
            });
        }
        faults.extend(site_fault.clone());
        for new in faults.iter().filter(|fault| !before.contains(fault)) {
            tracing::warn!("{}", new.message);
        }

        let mut findings = shared.state().notices.findings();
        findings.extend(faults.iter().cloned());
        if *shared.findings.borrow() != findings {
            shared.findings.send_replace(findings);
        }
    }
}

/// It stays for as long as its file does.
async fn loss(state_dir: &Path) -> Option<Finding> {
    let exists = async |path: &Path| tokio::fs::try_exists(path).await.unwrap_or(false);
    let (lost, damaged) = (lost_path(state_dir), damaged_path(state_dir));
    if exists(&lost).await {
        let message = "The trust database and its spare copy were lost, so no agent is admitted: \
                       any might have been revoked.";
        let remedy = format!(
            "Stop the aggregator and restore the trust folder from a backup, or revoke the same \
             nodes again and hand out a new token. Then delete {}.",
            lost.display()
        );
        return Some(Finding { severity: Severity::Critical, ..fault(message.into(), &remedy) });
    }
    let remedy = format!("Check the disk, then delete {}.", damaged.display());
    let message = "The trust database was damaged or deleted, and has been made again.";
    exists(&damaged).await.then(|| fault(message.into(), &remedy))
}

fn fault(message: String, remedy: &str) -> Finding {
    Finding::new(Kind::TrustFailed, Severity::Warning, message, remedy)
}

/// `None` if no file has changed.
async fn reload_site(shared: &Arc<Shared>, files: &mut SiteFiles) -> Option<Result<()>> {
    let site = shared.config.site.clone()?;
    let (current, site) = spawn_blocking(move || (SiteFiles::of(&site), site)).await.ok()?;
    if current == *files {
        return None;
    }
    *files = current;
    let shared = shared.clone();
    let reload = move || {
        let config = tls::server_config(&shared.authority, Some(&site))?;
        let mut state = shared.state();
        state.tls = config;
        tracing::info!("reloaded the site's certificates");
        let theirs = state.agents.values().filter(|agent| agent.credential == Credential::Site);
        let connections: Vec<_> = theirs.map(|agent| agent.connection.clone()).collect();
        drop(state);
        tls::recheck(&site, connections)
    };
    spawn_blocking(reload).await.ok()
}
