// The work order as a browser prints it.

import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";
import { BROWSERS, Tab } from "./browsers.js";
import { rack, run, Site } from "./site.js";

/** The printable width of Letter paper on its side, which is narrower than A4's, in CSS pixels. */
const PAPER = 965;

// Only Chromium can be told to lay a page out for print.
if (BROWSERS.includes("chromium")) {
  test("a work order fits the paper and runs nothing that a switch is called", async (t) => {
    const faults = rack(1, 1, 11).map((node) => ({
      kind: "crossed-cables",
      node,
      rail: 0,
      "other-node": node,
      "other-rail": 1,
    }));
    const edit = (dump) => dump.replaceAll("SU001-LEAF0", `<img src=x>${"W".repeat(36)}`);
    const site = await Site.start(t, { model: { nodes: 72, "units-per-pod": 2 }, faults, edit });
    // It exits with 1, since a rack fails.
    const { stdout } = await run("topofleet", ["signoff", "--html", "--fabric", site.path("fabric.txt")]).catch(
      (failed) => failed,
    );
    fs.writeFileSync(site.path("order.html"), stdout);

    const tab = await Tab.open(t, "chromium", `file://${site.path("order.html")}`, { width: PAPER, height: 700 });
    await tab.page.emulateMediaType("print");
    await tab.screenshot("work-order");
    await tab.counts(".work .box", 22);
    await tab.counts("img", 0);
    await tab.shows("#work", "<img src=x>");
    assert.ok((await tab.evaluate(() => document.documentElement.scrollWidth)) <= PAPER);
    const pdf = Buffer.from(await tab.page.pdf({ preferCSSPageSize: true })).toString("latin1");
    const sheets = pdf.match(/\/Type \/Page\b/g).length;
    assert.ok(sheets >= 2 && sheets <= 6, `${sheets} sheets`);
  });
}
