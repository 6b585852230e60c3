// The page at 10,000 nodes.

import assert from "node:assert/strict";
import { inEachBrowserWith } from "./browsers.js";
import { LARGE, pulled, rack, Site } from "./site.js";

const faults = [];

inEachBrowserWith(
  "at 10,000 nodes",
  (t) => Site.start(t, { model: LARGE }),
  async (site, open) => {
    const tab = await open(site.url);
    await tab.counts("#map .domain .node", 10_000);
    await tab.counts("#map .warning", faults.length);
    await tab.evaluate(() => {
      window.touched = 0;
      const observer = new MutationObserver((changes) => (window.touched += changes.length));
      observer.observe(document.querySelector("#map"), { subtree: true, childList: true, attributes: true });
    });
    faults.push(...[39, 124, 228].map((number) => pulled(rack(number + faults.length)[4], 2)));
    await site.set(...faults);
    await tab.counts("#map .warning", faults.length);
    assert.equal(await tab.evaluate(() => window.touched), 3, "a fault repaints only its node");
    await tab.screenshot("large");

    await tab.search("gb556-10");
    await tab.opensWith("Enter");
    await tab.shows(".title", "node gb556-10");
    await tab.gives(() => document.querySelector("#map .lit").getBoundingClientRect().bottom <= innerHeight, true);
    await tab.follow("CORE", "#panel dl");
    await tab.counts("#map .lit", 10_000);
    await tab.shows("[data-key=Nodes] .chips", /^gb039-05 /);
    await tab.search("leaf");
    await tab.shows("#panel", /10,000 nodes .* Switches 2,224/);
    assert.ok(await tab.evaluate(() => document.querySelectorAll("#panel *").length < 1000), "lists are cut short");
    await tab.search("SU124-LEAF2");
    await tab.shows(".matches", "17 nodes");
    await tab.screenshot("large-search");
    await tab.visit("signoff");
    await tab.shows("#panel", / of 556 leaf groups pass/);
  },
);
