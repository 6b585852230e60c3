// Each part's view, the search, and the lists.

import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { inEachBrowser, inEachBrowserWith, PHONE } from "./browsers.js";
import { pulled, rack, scratch, Site, slow, toml } from "./site.js";

inEachBrowser("every switch, group, domain and cable has a view that search finds", async (t, open) => {
  const site = await Site.start(t);
  await site.ready();
  await site.set(pulled("gb003-07", 2));
  const tab = await open(site.url);
  await tab.shows("#health", "1 warning");

  const connected = rack(3).filter((node) => node !== "gb003-07");
  await tab.search("su003-leaf2");
  await tab.shows(".matches", "17 nodes");
  await tab.lights(connected);
  await tab.screenshot("search");
  await tab.opensWith("Enter");
  await tab.isAt("#switch=SU003-LEAF2");
  await tab.shows("#panel", "17 nodes would lose 1 of 4 compute cables");
  await tab.shows(".title .pill", "up");
  await tab.shows(".cable.warning", "7 no link gb003-07 mlx5_2");
  await tab.screenshot("switch");

  await tab.click("[data-key=Uplinks] .wire");
  await tab.shows("#panel", /From SU003-LEAF2 · port 19 · panel 1\/10\/1 To POD01-SPINE\d+/);
  await tab.lights(rack(3));
  await tab.follow("POD01-SPINE");
  await tab.shows(".title", "switch POD01-SPINE");
  await tab.lights([1, 2, 3, 4].flatMap((number) => rack(number)));
  await tab.follow("POD01-SPINE", "#panel dl");
  await tab.follow("SU002-LEAF");
  await tab.shows(".title", "leaf group SU002-LEAF");
  await tab.lights(rack(2));
  await tab.screenshot("group");
  await tab.follow("gb002", "#panel dl");
  await tab.isAt("#domain=gb002");
  await tab.page.reload();
  await tab.shows(".hostlist", "gb002-[01-18]");
  await tab.lights(rack(2));
  await tab.follow("gb007", "#map");
  await tab.lights(rack(7));

  const adapter = JSON.parse(await site.ask("node", "gb006-12", "--json")).ports[1].guid;
  const leaf = JSON.parse(await site.ask("switch", "SU005-LEAF0", "--json")).guid;
  for (const [text, listed, nodes] of [
    ["SU005-LEAF1", "Switches 1 SU005-LEAF1", rack(5)],
    ["gb001-[17-19],GB002-01", "Nothing is called gb001-19.", ["gb001-17", "gb001-18", "gb002-01"]],
    [adapter, `gb006-12 mlx5_1 ${adapter}`, ["gb006-12"]],
    [leaf.slice(2).replace(/(.{4})\B/g, "$1:"), "SU005-LEAF0", rack(5)],
    ["missing-link", "gb003-07 has 3 of its 4 cables", ["gb003-07"]],
    ["gb004-02 mlx5_3", "Cables 1 gb004-02 mlx5_3 to SU004-LEAF3 2", ["gb004-02"]],
    ["gb001-[3", "do not pair up", []],
  ]) {
    await tab.search(text);
    await tab.shows("#panel", listed);
    await tab.lights(nodes);
  }
  await tab.visit("switch=SU03-LEAF2");
  await tab.shows("#panel", "did you mean SU003-LEAF2?");
});

inEachBrowser("a node shows each GPU with its adapter, and a silenced fault stays in sight", async (t, open) => {
  const site = await Site.start(t, {
    model: { preset: "gb300", nodes: 36 },
    reports: true,
    faults: [pulled("gb001-02", 1)],
  });
  const tab = await open(`${site.url}#node=GB001-02`);
  await tab.counts(".pairs .row", 4);
  await tab.counts(".pairs .row.warning", 1);
  const { affinity } = JSON.parse(await site.ask("node", "gb001-02", "--json"));
  const gpu = affinity.find(({ devices }) => devices.includes("mlx5_1"));
  await tab.shows(".pairs .row.warning", `${gpu.pci_address} → mlx5_1 ${gpu.distance}`);
  await tab.evaluate(() => document.querySelector(".pairs").scrollIntoView({ block: "end" }));
  await tab.screenshot("pairs");
  await site.ask("silence", "--kind", "missing-link", "--for", "2h", "--reason", "ticket 12");
  await tab.shows(".finding.silenced", /Silenced: ticket 12\. That ends in \d+/);

  const { uuid, index } = JSON.parse(await site.ask("node", "gb002-09", "--json")).gpus[2];
  await tab.search(uuid.toLowerCase());
  await tab.shows(".hits", `gb002-09 GPU ${index}`);
  await tab.lights(["gb002-09"]);
  await tab.opensWith("Enter");
  await tab.isAt("#node=gb002-09");
});

inEachBrowser(
  "a GPU with a virtual function shows the planes under it, their leaves and their faults",
  async (t, open) => {
    const site = await Site.start(t, { model: { preset: "gb300-roce", nodes: 36 }, reports: true });
    await site.ready();
    const tab = await open(`${site.url}#node=gb001-02`);
    await tab.counts(".pairs .row", 4);
    await tab.counts(".pairs .row.warning", 0);
    // The third plane of the second adapter.
    await site.set(pulled("gb001-02", 6));
    const planes = "rdma_rail1, rdma_rail1:2, rdma_rail1:3, rdma_rail1:4";
    await tab.shows(".pairs .row.warning", "→ rdma_vf_rail1 DIRECT");
    await tab.shows(".pairs .row.warning", `over ${planes} · to su001-leaf4, su001-leaf5, su001-leaf6, su001-leaf7`);
    await tab.counts(".pairs .row.warning", 1);
    await tab.evaluate(() => document.querySelector(".pairs").scrollIntoView({ block: "end" }));
    await tab.screenshot("planes");
    await tab.follow("rdma_rail1:3", ".pairs");
    await tab.shows("#panel", "Expected at su001-leaf6");
  },
);

inEachBrowser("a node is marked as drained until the quarantine releases it", async (t, open) => {
  const slurm = scratch();
  for (const node of rack(1)) fs.writeFileSync(`${slurm}/${node}`, "");
  const config = {
    "slurm.apply": "direct",
    "slurm.scontrol": [fileURLToPath(new URL("scontrol", import.meta.url)), slurm],
    "slurm.directory": scratch(),
    "quarantine.apply": "on",
    "quarantine.after": "1s",
    "quarantine.resume-after": "1s",
  };
  const site = await Site.start(t, { model: { nodes: 18 }, faults: [slow("gb001-04", 1)], config: toml(config) });
  const tab = await open(site.url);
  await tab.counts("#map .drained[data-node=gb001-04]", 1);
  await tab.counts("#map .drained", 1);
  await tab.gives(() => getComputedStyle(document.querySelector("#map .drained")).boxShadow.includes("inset"), true);
  await tab.follow("1", "#figures [data-key=drained]");
  await tab.shows("[data-key=Drained]", /gb001-04 .* For slow-link/);
  await tab.lights(["gb001-04"]);
  await tab.screenshot("drained");
  await site.set();
  await tab.shows("#panel", "No node is in quarantine");
  await tab.counts("#map .drained", 0);
});

inEachBrowserWith("the demo's split rack, dying cable, quarantine and sign-off", Site.demo, async (site, open) => {
  const tab = await open(site.url);
  await tab.shows("#map .domain.split h3", "gb005 split gb005-7 split");
  await tab.shows(".callout", /Cause: .*NVLink changed on gb005-.* block gb005 → gb005-7/);
  await tab.screenshot("findings");
  await tab.follow("domain-short");
  await tab.lights(rack(5));
  await tab.follow("gb005-7");
  await tab.shows(".callout", "Split rack. It is partitioned from gb005");
  await tab.lights(rack(5, 10));
  await tab.screenshot("domain");
  await tab.follow("Its history");
  await tab.shows("#panel", /Revision \d+: 9 nodes changed block/);
  await tab.search("gb005");
  await tab.shows("[data-key='NVLink domains']", "gb005 9 nodes gb005-7 9 nodes");
  await tab.lights(rack(5));
  await tab.search("gb005-7");
  await tab.lights(rack(5, 10));

  await tab.click("#map [data-node=gb001-05]");
  await tab.shows("[data-key=Quarantine]", "Would be drained");
  await tab.shows(".cable.warning .spark", /[1-9][\d,]* errors in the last day/);
  await tab.page.mouse.move(0, 0);
  await tab.screenshot("node");
  await tab.click(".cable.warning .wire");
  await tab.shows(".plot", /Errors a minute, up to [1-9]/);
  await tab.gives(() => document.querySelector(".plot .errors").getBoundingClientRect().height > 10, true);
  await tab.screenshot("cable");

  await tab.follow("History", "#tabs");
  await tab.shows("[data-key=Faults]", /link-errors (just now|\d+ min ago) .* still there/);
  await tab.shows("#panel", "Cables with errors in the last day 1");
  await tab.screenshot("history");
  await tab.follow("Quarantine", "#tabs");
  await tab.shows("#panel", "Would be drained 2 gb001-05,gb003-07");
  await tab.lights(["gb001-05", "gb003-07"]);
  await tab.screenshot("quarantine");
  await tab.follow("Sign-off", "#tabs");
  await tab.shows("#panel", "6 of 8 leaf groups pass");
  await tab.lights([...rack(1), ...rack(3)]);
  await tab.screenshot("signoff");
  await tab.follow("SU003-LEAF");
  await tab.shows("[data-key='Work order']", /^Work order 1 .* gb003-07 mlx5_2 .* SU003-LEAF2 port 7/);
  await tab.follow("System", "#tabs");
  await tab.shows("[data-key=Sources]", "fabric.txt");
  await tab.screenshot("system");

  const phone = await open(`${site.url}#cable=gb001-05&port=mlx5_1`, PHONE);
  for (const [hash, text] of [
    ["cable=gb001-05&port=mlx5_1", "up to"],
    ["signoff", "pass"],
    ["history", "Cause"],
    ["switch=SU003-LEAF2", "Uplinks"],
  ]) {
    await phone.visit(hash);
    await phone.shows("#panel", text);
    await phone.gives(
      () => [...document.querySelectorAll("html, #panel, #map")].filter((it) => it.scrollWidth > it.clientWidth).length,
      0,
    );
    await phone.screenshot(`phone-${hash.split("=")[0]}`);
  }
});
