// The page keeps its reader's place, with a keyboard or a finger, and while the aggregator is away.

import assert from "node:assert/strict";
import { inEachBrowser, PHONE } from "./browsers.js";
import { pulled, rack, Site, slow } from "./site.js";

const SLOW = [2, 3, 4, 5, 6, 7, 8].flatMap((number) => [slow(`gb00${number}-02`, 1), slow(`gb00${number}-09`, 3)]);
const scrolled = () => Math.round(document.querySelector("#panel").scrollTop);

inEachBrowser("focus, selection and scroll outlast a refresh", async (t, open) => {
  const site = await Site.start(t, { faults: SLOW });
  const tab = await open(site.url);
  await tab.counts(".finding", 14);
  await tab.evaluate(() => {
    const card = document.querySelectorAll(".finding")[8];
    card.scrollIntoView();
    card.querySelector("a.chip").focus();
    getSelection().selectAllChildren(card.querySelector(".message"));
  });
  const held = () => [
    document.activeElement.textContent,
    String(getSelection()),
    Math.round(document.activeElement.getBoundingClientRect().top / 3),
  ];
  const before = await tab.evaluate(held);
  assert.match(before.join(" "), /^gb006-02 .*gb006-02 mlx5_1/);
  await site.set(...SLOW, pulled("gb001-01", 0), { kind: "split-partition", nodes: rack(1, 10), clique: 7 });
  await tab.shows("#panel", /changed block.* missing-link/);
  // The last of the news, after which nothing moves the list.
  await tab.shows("#panel", "domain-short");
  assert.deepEqual(await tab.evaluate(held), before);

  const top = await tab.evaluate(scrolled);
  await tab.opensWith("Enter");
  await tab.shows(".title", "node gb006-02");
  await tab.gives(scrolled, 0);
  await tab.gives(() => document.activeElement.tagName, "H2");
  await tab.goes(() => tab.evaluate(() => history.back()));
  await tab.gives(scrolled, top);
  await tab.gives(() => document.activeElement.textContent, "gb006-02");

  await tab.visit("switch=SU002-LEAF1");
  await tab.shows("#panel", "Uplinks");
  await tab.evaluate(() => (document.querySelector("#panel").scrollTop = 500));
  await tab.visit("switch=SU003-LEAF1");
  await tab.shows(".title", "SU003-LEAF1");
  await tab.gives(scrolled, 0);
});

inEachBrowser("a row that moves up, or whose figure changes, keeps its focus and selection", async (t, open) => {
  const tab = await open((await Site.start(t, { model: { nodes: 18 } })).url);
  const after = await tab.evaluate(async () => {
    const [{ show }, { link }] = await Promise.all([import("./page/morph.js"), import("./page/dom.js")]);
    const list = document.body.appendChild(document.createElement("div"));
    const rows = (names, rate) => names.map((node) => link(`${node} has ${rate} errors;`, { node }));
    show(list, rows(["n1", "n2", "n3"], 5));
    list.lastChild.focus();
    getSelection().setBaseAndExtent(list.lastChild.firstChild, 0, list.lastChild.firstChild, 2);
    show(list, rows(["n3", "n4", "n1"], 120));
    return [list.textContent, document.activeElement.hash, String(getSelection())];
  });
  assert.deepEqual(after, ["n3 has 120 errors;n4 has 120 errors;n1 has 120 errors;", "#node=n3", "n3"]);
});

inEachBrowser("the keyboard reaches the map and everything on it", async (t, open) => {
  const site = await Site.start(t, { faults: [slow("gb007-11", 0)] });
  const tab = await open(site.url);
  await tab.counts("#map .warning", 1);
  await tab.press("/", "Tab", "Tab", "Tab");
  await tab.shows("#tip", "gb001-01");
  for (const [key, node] of [
    ["ArrowRight", "gb001-02"],
    ["ArrowDown", "gb001-11"],
    ["PageDown", "gb002-01"],
    ["End", "gb008-18"],
    ["f", "gb007-11 warning"],
  ]) {
    await tab.press(key);
    await tab.shows("#tip", node);
  }
  await tab.screenshot("keyboard");
  for (const [key, hash] of [
    ["g", "#group=SU007-LEAF"],
    ["d", "#domain=gb007"],
    ["Enter", "#node=gb007-11"],
  ]) {
    await tab.opensWith(key);
    await tab.isAt(hash);
  }
  await site.set({ kind: "split-partition", nodes: rack(1, 10), clique: 7 });
  await tab.counts("#map .split", 2);
  await tab.press("ArrowLeft");
  await tab.shows("#tip", "gb007-10");
  await tab.press("Tab", "Tab");
  await tab.opensWith("Enter");
  await tab.shows(".title", "History");
  assert.equal(await tab.text("#tip"), "");
  await tab.press("/", "g", "b", "0", "0", "2", "-", "1");
  await tab.shows(".matches", "9 nodes found");
  await tab.press("ArrowDown", "ArrowDown");
  await tab.opensWith("Enter");
  await tab.isAt("#node=gb002-11");
  await tab.opensWith("Escape");
  await tab.lights([]);
});

inEachBrowser("on a phone, the result of each tap is on the screen with no tooltip over it", async (t, open) => {
  const site = await Site.start(t, { faults: SLOW });
  const tab = await open(site.url, PHONE);
  const inSight = (selector) => {
    const element = document.querySelector(selector);
    const { left, right, top, bottom } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
  };
  await tab.counts(".finding", 14);
  await tab.screenshot("phone-findings");
  await tab.tap("#map [data-node=gb002-02]");
  await tab.shows(".title", "gb002-02");
  await tab.gives(inSight, true, ".title");
  assert.equal(await tab.text("#tip"), "");
  await tab.screenshot("phone-node");
  await tab.tap("#tabs a");
  await tab.counts(".finding", 14);
  await tab.tap(".finding:last-of-type a.chip");
  await tab.shows(".title", "gb008-09");
  await tab.gives(inSight, true, ".title");
  await tab.gives(inSight, true, "#map .lit");
});

inEachBrowser("while the aggregator is down, a click shows no other node's cables and ages go on", async (t, open) => {
  const site = await Site.start(t);
  const tab = await open(`${site.url}#node=gb001-01`);
  await tab.shows(".cables", "SU001-LEAF0");
  await site.ask("freeze", "--reason", "recabling");
  await tab.shows("#notices", "Frozen just now: recabling");
  await site.daemon.stop();
  await tab.shows("#notices", "does not answer. It last answered just now");
  await tab.shows(".cables", "SU001-LEAF0");

  await tab.click("#map [data-node=gb002-05]");
  await tab.shows("#panel", /^node gb002-05 The aggregator does not answer\./);
  await tab.lights(["gb002-05"]);
  await tab.evaluate(() => {
    const now = Date.now;
    Date.now = () => now() + 600_000;
  });
  await tab.shows("#notices", /last answered 1\d min ago.* Frozen 1\d min ago/);
  await tab.shows("#figures", /published 1\d min ago/);
  await tab.screenshot("down");

  await site.serve();
  await tab.shows(".cables", "SU002-LEAF0");
  await tab.shows("#health", "healthy");
});
