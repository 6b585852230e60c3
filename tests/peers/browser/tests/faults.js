// The page blames what is at fault, and nothing else.

import assert from "node:assert/strict";
import { inEachBrowser } from "./browsers.js";
import { pulled, rack, Site, slow } from "./site.js";

inEachBrowser("only the faulty cables are marked, and a dead one keeps its switch and port", async (t, open) => {
  const site = await Site.start(t);
  const tab = await open(site.url);
  await tab.shows("#health", "healthy");
  await tab.counts("#map .upper .upper .leaf .domain .node", 144);
  const crossed = { kind: "crossed-cables", node: "gb002-03", rail: 0, "other-node": "gb002-04", "other-rail": 1 };
  await site.set(
    crossed,
    pulled("gb004-07", 2),
    { kind: "slow-trunk", switch: "SU006-LEAF0", port: 19 },
    { kind: "dead-switch", switch: "SU008-LEAF3" },
  );

  for (const [node, row] of [
    ["gb002-03", "mlx5_0 4xNDR SU002-LEAF1 port 4"],
    ["gb002-04", "mlx5_1 4xNDR SU002-LEAF0 port 3"],
    ["gb004-07", "mlx5_2 no link SU004-LEAF2 port 7"],
  ]) {
    await tab.click(`#map .warning[data-node=${node}]`);
    await tab.shows(".cable.warning", row);
    await tab.counts(".cable", 4);
    await tab.counts(".cable.warning", 1);
  }
  await tab.click(".cable.warning .wire");
  await tab.shows("#panel", "Expected at SU004-LEAF2 · port 7 · panel 1/4/1");

  await tab.click("#map .under-warning[data-node=gb006-01]");
  await tab.shows(".title", "gb006-01 Its history fault above");
  await tab.shows(".finding", /slow-link warning · above this node .*SU006-LEAF0/);
  await tab.counts(".cable.warning", 0);
  await tab.screenshot("above");
  await tab.follow("slow-link");
  await tab.lights(rack(6));
  const ticket = await tab.evaluate(() => location.hash);

  await tab.visit("switch=SU008-LEAF3");
  await tab.shows("#panel", /not on the fabric.* 18 nodes lost 1 of 4 compute cables/);
  await tab.counts(".cable.down", 36);
  await tab.lights(rack(8));

  await site.set();
  await tab.visit(ticket);
  await tab.shows("#panel", /No finding has this id now.* slow-link .* cleared after \d+ (s|min)/);
  await tab.visit("history&cable=gb004-07&port=mlx5_2");
  await tab.shows("[data-key=Faults]", /missing-link .* cleared after/);
  await tab.counts("[data-key=Faults] .row", 1);
});

inEachBrowser("a search counts the nodes of all its findings, and Enter waits for its answer", async (t, open) => {
  const nodes = Array.from({ length: 40 }, (_, at) => rack(at + 1).filter((_, tray) => tray % 6 === at % 6)).flat();
  const site = await Site.start(t, {
    model: { nodes: 720, "units-per-pod": 8 },
    faults: nodes.map((node, at) => slow(node, at % 4)),
  });
  const tab = await open(site.url);
  await tab.shows(".kinds", "slow-link 120");
  await tab.screenshot("many");
  await tab.follow("slow-link 120");
  await tab.shows(".matches", "120 nodes");
  await tab.lights(nodes);
  await tab.follow("Show more");
  await tab.counts(".finding", 120);

  await tab.evaluate(() => {
    const quick = window.fetch;
    const held = (name) => new Promise((release) => (window[name] = release));
    const [search, node] = [held("releaseSearch"), held("releaseNode")];
    window.fetch = async (path, options) => {
      if (path.includes("search")) await search;
      if (path.includes("nodes/")) await node;
      return quick(path, options);
    };
  });
  // No view settles while the answers are held.
  const { keyboard } = tab.page;
  await tab.type("gb033-02");
  await keyboard.press("Enter");
  await tab.shows("#panel", "Loading");
  assert.equal(await tab.evaluate(() => location.hash), "#search=gb033-02");
  await tab.evaluate(() => window.releaseSearch());
  await tab.isAt("#node=gb033-02");
  await tab.gives(() => document.activeElement.textContent, "nodegb033-02");
  await keyboard.press("/");
  await tab.evaluate(() => window.releaseNode());
  await tab.shows("#panel", "Cables");
  assert.equal(await tab.evaluate(() => document.activeElement.id), "search");

  await tab.search("gb03");
  await tab.press("Enter");
  await tab.gives(() => document.activeElement.textContent, "gb030");
  await tab.isAt("#search=gb03");
});
