// Tokens, other sites' pages, and text from the fabric.

import assert from "node:assert/strict";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import { pipeline } from "node:stream";
import { inEachBrowser } from "./browsers.js";
import { rack, Site, slow } from "./site.js";

inEachBrowser("a token opens the page however it was pasted", async (t, open) => {
  const site = await Site.start(t, { model: { nodes: 18 }, config: "[http]\nrequire-token = true" });
  const tab = await open(site.url);
  await tab.shows("#notices", "needs a token");
  const token = fs.readFileSync(site.path("state/read-token"), "utf8").trim();
  const paste = async (text) => {
    await tab.shows("#login", "read-token");
    await tab.evaluate((it) => void (document.querySelector("#token").value = it), text);
    await tab.hit("#login button");
  };
  await paste("not-the-token");
  await tab.shows("#notices", "The token is not accepted.");
  await paste(`${token.slice(0, 9)}…`);
  await tab.shows("#login", "No token has the character …");
  await tab.counts("#map .node", 0);
  await tab.screenshot("login");
  for (const text of [`“${token}”`, ` ‘ ${token}\u200b’\u00a0`, `"Bearer ${token.slice(0, 9)} ${token.slice(9)}"`]) {
    await paste(text);
    await tab.shows("#health", "healthy");
    await tab.counts("#map .node", 18);
    // As an earlier release could leave it.
    await tab.evaluate(() => sessionStorage.setItem("token", "“stuck”"));
    await tab.page.reload();
  }
  await tab.shows("#notices", "needs a token");
});

inEachBrowser("a switch's description stays text in every view", async (t, open) => {
  const markup = "<img src=x onerror=alert(1)> a/b?c#d&e=%41";
  const site = await Site.start(t, {
    faults: [slow("gb001-01", 0)],
    edit: (dump) => dump.replaceAll("SU001-LEAF0", markup),
  });
  const tab = await open(site.url);
  await tab.follow(markup);
  await tab.shows(".title", `switch ${markup}`);
  for (const step of [
    () => tab.click(".cable.warning .wire"),
    () => tab.follow("Its history"),
    () => tab.follow("slow-link"),
    () => tab.follow("gb001-01", "[data-key=Nodes]"),
    () => tab.visit("signoff"),
    () => tab.search("<img"),
  ]) {
    await step();
    await tab.shows("#panel", markup);
    await tab.counts("main img", 0);
  }
});

inEachBrowser("another site's page reads nothing", async (t, open) => {
  const site = await Site.start(t, { model: { nodes: 18 } });
  await site.ready();
  fs.writeFileSync(site.path("elsewhere.html"), "<!doctype html><title>x</title>");
  const tab = await open(`file://${site.path("elsewhere.html")}`);
  // Firefox reports each refusal as an error of the page.
  tab.page.removeAllListeners("pageerror");
  const outcome = (route, options) =>
    tab.evaluate(
      (url, it) =>
        fetch(url, it).then(
          () => "answered",
          () => "blocked",
        ),
      site.url + route,
      options,
    );
  assert.equal(await outcome("api/v1/status", {}), "blocked");
  assert.equal(await outcome("v1/generate", { method: "POST", mode: "no-cors", body: "{}" }), "blocked");
  assert.equal(
    (await fetch(`${site.url}v1/lookup`, { method: "POST", body: "{}" })).status,
    404,
    "the request was accepted",
  );
});

inEachBrowser("the page works under a proxy's path, and takes the proxy's error for no answer", async (t, open) => {
  const site = await Site.start(t, { model: { nodes: 18 } });
  const proxy = http.createServer(({ url, headers }, reply) => {
    if (!url.startsWith("/fleet/")) return reply.writeHead(404).end();
    // The aggregator can stop in the middle of an answer.
    const relay = (answer) => pipeline(answer, reply.writeHead(answer.statusCode, answer.headers), () => {});
    const refuse = () => (reply.headersSent ? reply.destroy() : reply.writeHead(502).end("<h1>Bad Gateway</h1>"));
    http.get(site.url + url.slice("/fleet/".length), { headers, agent: false }, relay).on("error", refuse);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close().closeAllConnections());
  const tab = await open(`http://127.0.0.1:${proxy.address().port}/fleet/#switch=SU001-LEAF0`);
  await tab.lights(rack(1));
  await site.daemon.stop();
  await tab.shows("#notices", "The aggregator does not answer.");
});
