// Two heads on a real etcd.

import fs from "node:fs";
import { join } from "node:path";
import { inEachBrowser } from "./browsers.js";
import { scratch, Site, slow, start } from "./site.js";

// The network namespace is the tests' own, so any port is free.
const ETCD = "http://127.0.0.1:2379";

inEachBrowser("a standby's page shows what the leader knows, names it, and says when none leads", async (t, open) => {
  const folder = scratch();
  const secret = join(folder, "secret");
  fs.writeFileSync(secret, "0123456789abcdef".repeat(4), { mode: 0o600 });
  const urls = [
    "--listen-client-urls",
    ETCD,
    "--advertise-client-urls",
    ETCD,
    "--listen-peer-urls",
    "http://127.0.0.1:2380",
  ];
  // A busy disk must not cost the first head its lease.
  const storage = ["--data-dir", join(folder, "etcd"), "--unsafe-no-fsync"];
  const etcd = start(t, join(process.env.KUBERNETES_BIN, "etcd"), [...storage, ...urls]);
  const head = (name, listen, faults) => {
    const config = `[standby]\netcd = ["${ETCD}"]\nsecret-file = "${secret}"\nname = "${name}"\naddress = "${listen}"`;
    return Site.start(t, { model: { nodes: 36 }, faults, listen, config });
  };
  const first = await head("head1", "127.0.0.1:7001", [slow("gb001-03", 0)]);
  await first.ready();
  // Its own files show no fault.
  const second = await head("head2", "127.0.0.1:7002", []);

  const tab = await open(`${second.url}#search=slow-link`);
  await tab.shows("#figures", "leader, via head2 head1");
  await tab.lights(["gb001-03"]);
  await tab.follow("head1", "#figures");
  // With a revision, it has a copy to show when the leader is gone.
  await tab.shows("[data-key=Heads]", /head1 leader .* head2 standby serves this page .* revision \d/);
  await tab.screenshot("heads");

  etcd.kill("SIGSTOP");
  await first.daemon.stop("SIGKILL");
  await tab.shows("#health", "no leader");
  await tab.shows("#notices", "this is the last state that head2 stored");
  await tab.screenshot("leaderless");
  etcd.kill("SIGCONT");
  await tab.shows("#figures", /leader head2$/);
  await second.daemon.stop();
});
