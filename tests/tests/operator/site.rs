//! An aggregator that watches the files of a modelled cluster, and an HTTP client for it.

use std::{collections::HashMap, path::PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use topofleet_common::wire::tls::general_provider;
use topofleet_sim::{Cluster, Spec};
use topofleet_tests::{Aggregator, write};

pub struct Site {
    pub server: Aggregator,
    pub cluster: Cluster,
    pub folder: TempDir,
}

pub struct Reply {
    pub code: u16,
    pub headers: HashMap<String, String>,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }
}

impl Site {
    /// Four racks of 18 in two pods.
    pub fn new() -> Self {
        Self::with(Spec::gb200(72).pods_of(2).build(), "")
    }

    /// `config` is more TOML, which starts with a table's name.
    pub fn with(cluster: Cluster, config: &str) -> Self {
        let folder = tempfile::tempdir().expect("a folder");
        let path = |name: &str| folder.path().join(name);
        // The two inputs are read up to half a second apart, and `quiet` makes one change of them.
        let config = format!(
            "publish = ['tree={}', 'block={}']\n\
             [inputs]\nibnetdiscover = [{:?}]\nreports = [{:?}]\n\
             [settle]\nquiet = '1s'\nprobe-wait = '0s'\n{config}",
            path("tree.conf").display(),
            path("block.conf").display(),
            path("fabric.txt"),
            path("reports.jsonl"),
        );
        write_evidence(&cluster, &folder);
        let config = write(path("topofleet.toml"), config);
        let server = Aggregator::start(folder.path(), ["--config".into(), config]);
        server.settled();
        Self { server, cluster, folder }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).expect("a readable file")
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Cluster)) {
        change(&mut self.cluster);
        write_evidence(&self.cluster, &self.folder);
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn say(&self, words: &str) -> String {
        self.server.ask(words.split(' ')).success()
    }

    #[track_caller]
    pub fn json(&self, words: &str) -> Value {
        self.server.ask(words.split(' ').chain(["--json"])).json()
    }

    /// `request` is a method and a path.
    pub fn http(&self, request: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let (method, path) = request.split_once(' ').expect("a method and a path");
        let _ = general_provider().install_default();
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).build().expect("a client");
        let url = format!("http://{}{path}", self.server.http);
        let mut request =
            client.request(method.parse().expect("a method"), url).body(body.to_owned());
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.expect("a runtime").block_on(async {
            let reply = request.send().await.expect("an answer");
            let headers = reply.headers().iter().map(|(name, value)| {
                (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())
            });
            let (code, headers) = (reply.status().as_u16(), headers.collect());
            Reply { code, headers, text: reply.text().await.expect("a whole body") }
        })
    }
}

fn write_evidence(cluster: &Cluster, folder: &TempDir) {
    let lines = cluster.reports().map(|mut report| {
        // Cables then come from one file, so that a change to them is one change.
        report.neighbours = None;
        serde_json::to_string(&report).expect("JSON") + "\n"
    });
    write(folder.path().join("reports.jsonl"), lines.collect::<String>());
    write(folder.path().join("fabric.txt"), cluster.ibnetdiscover());
}
