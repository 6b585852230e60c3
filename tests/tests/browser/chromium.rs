//! Headless Chromium, driven through ChromeDriver's WebDriver protocol.

use std::{env, path::Path, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;
use topofleet_common::wire::tls::general_provider;
use topofleet_tests::{PATIENCE, Process, wait_for, wait_until, write};

pub struct Chromium {
    runtime: tokio::runtime::Runtime,
    http: reqwest::Client,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Chromium {
    pub fn start() -> Self {
        let driver = Process::spawn(Command::new("chromedriver").arg("--port=0"));
        let port: u16 = wait_until("ChromeDriver to listen", || {
            driver.log().split_once("successfully on port ")?.1.split_once('.')?.0.parse().ok()
        });
        let profile = tempfile::tempdir().expect("a folder");
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
                     --disable-background-networking --disable-component-update --no-proxy-server";
        let mut flags: Vec<_> = flags.split_whitespace().map(String::from).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1".into());
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        flags.extend(nix::unistd::geteuid().is_root().then(|| "--no-sandbox".into()));

        let _ = general_provider().install_default();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let mut browser = Self {
            runtime: runtime.expect("a runtime"),
            http: http.build().expect("a client"),
            session: format!("http://127.0.0.1:{port}/session"),
            _driver: driver,
            _profile: profile,
        };
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let opened = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session += &format!("/{}", opened["sessionId"].as_str().expect("a session"));
        browser.resize(1360, 800);
        browser
    }

    #[track_caller]
    fn post(&self, route: &str, body: Value) -> Value {
        let request = self.http.post(format!("{}{route}", self.session)).json(&body);
        let reply = self.runtime.block_on(async { request.send().await?.json::<Value>().await });
        let value = reply.expect("ChromeDriver answers")["value"].take();
        assert!(value.get("error").is_none(), "{route}: {}", value["message"]);
        value
    }

    pub fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    pub fn resize(&self, width: u32, height: u32) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    /// The value of a JavaScript expression, awaited if it is a promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    pub fn count(&self, selector: &str) -> u64 {
        let count = self.evaluate(&format!("document.querySelectorAll({selector:?}).length"));
        count.as_u64().expect("a number")
    }

    /// The text of the first match, if it is visible.
    pub fn text(&self, selector: &str) -> String {
        let element = format!("document.querySelector({selector:?})");
        let text = self.evaluate(&format!("{element}?.checkVisibility() && {element}.innerText"));
        text.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        wait_for(&format!("{text:?} in {selector}"), || self.text(selector).contains(text));
    }

    #[track_caller]
    pub fn wait_for_count(&self, selector: &str, count: u64) {
        wait_for(&format!("{count} of {selector}"), || self.count(selector) == count);
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().and_then(|found| found.values().next()?.as_str());
        format!("/element/{}", id.expect("an element"))
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector)), json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, keys: &str) {
        self.post(&format!("{}/value", self.element(selector)), json!({"text": keys}));
    }

    /// Uncaught exceptions, failed loads and breaches of the page's policy, since the last call.
    pub fn errors(&self) -> Value {
        self.post("/se/log", json!({"type": "browser"}))
    }

    /// Saves what is on the screen, if `TOPOFLEET_SCREENSHOTS` names a folder.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("TOPOFLEET_SCREENSHOTS") else { return };
        let shot = self.devtools("Page.captureScreenshot", json!({}));
        let bytes =
            self.evaluate(&format!("[...atob({})].map((c) => c.charCodeAt())", shot["data"]));
        let bytes: Vec<u8> = serde_json::from_value(bytes).expect("bytes");
        write(Path::new(&folder).join(format!("{name}.png")), bytes);
    }
}

impl Drop for Chromium {
    /// Killing the driver alone would leave the browser running.
    fn drop(&mut self) {
        let _ = self.runtime.block_on(async { self.http.delete(&self.session).send().await });
    }
}
