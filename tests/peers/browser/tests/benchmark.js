// Prints the CPU time of Chromium's main thread, which other work on the machine does not inflate.

import { after, test } from "node:test";
import { closeBrowsers, Tab } from "./browsers.js";
import { LARGE, Site } from "./site.js";

after(closeBrowsers);

test("the page at 10,000 nodes", async (t) => {
  const site = await Site.start(t, { model: LARGE });
  await site.ready();
  const tab = await Tab.open(t, "chromium", `${site.url}healthz`);
  const devtools = await tab.page.createCDPSession();
  await devtools.send("Performance.enable", { timeDomain: "threadTicks" });
  const spent = async () =>
    (await devtools.send("Performance.getMetrics")).metrics.find(({ name }) => name === "TaskDuration").value;
  const measure = async (what, action, selector, text) => {
    const before = what === "load and draw" ? 0 : await spent();
    await action();
    await tab.page.waitForFunction(
      (it, wanted) => document.querySelector(it)?.textContent.includes(wanted),
      { polling: "mutation" },
      selector,
      text,
    );
    await tab.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
    console.log(`${what}: ${Math.round(((await spent()) - before) * 1000)} ms`);
  };
  // Polling for a view would count as the page's own work.
  const go = (hash) => tab.evaluate((it) => void (location.hash = it), hash);
  await measure("load and draw", () => tab.page.goto(site.url), ".title", "finding");
  await measure("a search of five letters", () => tab.type("gb556"), ".matches", "10 nodes");
  await measure("open a node", () => go("node=gb556-01"), ".cables", "LEAF");
  await measure("open a switch", () => go("switch=POD03-SPINE01"), "#panel", "Cables down");
  await measure("open the group of all nodes", () => go("group=CORE"), "[data-key=Nodes]", "10,000");
});
