// Headless Chromium and Firefox, and a page in the terms of its reader.

import assert from "node:assert/strict";
import fs from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { isDeepStrictEqual } from "node:util";
import puppeteer from "puppeteer-core";
import { PATIENCE_MS, until } from "./site.js";

export const BROWSERS = (process.env.TOPOFLEET_BROWSERS ?? "chromium firefox").split(" ");
export const DESKTOP = { width: 1360, height: 800 };
export const PHONE = { width: 390, height: 720, hasTouch: true };

// Puppeteer's own defaults turn background networking, updates and telemetry off.
const OPTIONS = {
  chromium: { browser: "chrome", executablePath: "/usr/bin/chromium", args: ["--no-sandbox", "--disable-gpu"] },
  firefox: { browser: "firefox", executablePath: "/usr/bin/firefox-esr" },
};
const running = new Map();

export async function closeBrowsers() {
  for (const browser of running.values()) await browser.close();
}

/**
 * Runs in the page. Gives a point on the element, and stops the next click if that lands on anything else.
 * Puppeteer's handles go stale in a redraw, and its locators neither tap nor notice a miss.
 */
function aim(selector, text) {
  const isIt = (it) => it.textContent.startsWith(text) && it.checkVisibility();
  const element = [...document.querySelectorAll(selector)].find(isIt);
  if (!element) return null;
  const middle = () => {
    const { left, right, top, bottom } = element.getClientRects()[0];
    const point = [Math.floor((left + right) / 2), Math.floor((top + bottom) / 2)];
    return element.contains(document.elementFromPoint(...point)) ? point : null;
  };
  if (!middle()) element.scrollIntoView({ block: "center" });
  const point = middle();
  if (!point) return null;

  const watch = new AbortController();
  const clicked = new Promise((tell) => {
    const judge = (event) => {
      const isHit = element.contains(event.target);
      if (!isHit) (event.preventDefault(), event.stopPropagation());
      tell(isHit);
    };
    addEventListener("click", judge, { capture: true, signal: watch.signal });
  });
  // No click comes if the element goes while the button is down.
  const none = () => new Promise((tell) => setTimeout(tell, 10_000, false));
  window.wasHit = () => Promise.race([clicked, none()]).finally(() => watch.abort());
  return point;
}

/** No method holds an element from one step to the next, and each that changes the view waits for the new one. */
export class Tab {
  static async open(test, name, url, viewport = DESKTOP) {
    if (!running.has(name)) running.set(name, await puppeteer.launch({ ...OPTIONS[name], timeout: PATIENCE_MS }));
    const page = await running.get(name).newPage();
    const tab = Object.assign(new Tab(), { page, name, errors: [] });
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => tab.errors.push(error.message));
    page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && tab.errors.push(message.text()));
    test.after(async () => {
      await page.close();
      assert.deepEqual(tab.errors, []);
    });
    await page.setViewport(viewport);
    await page.goto(url);
    return tab;
  }

  evaluate(action, ...values) {
    return this.page.evaluate(action, ...values);
  }

  /** Waits for an expression in the page to have a value. Until then it may throw, as for a missing element. */
  async gives(action, wanted, ...values) {
    const get = () => this.evaluate(action, ...values).catch(String);
    const why = async () =>
      `${action} of ${values} gives ${JSON.stringify(await get())}, not ${JSON.stringify(wanted)}`;
    await until(why, async () => isDeepStrictEqual(await get(), wanted));
  }

  /** Of all the matches that are visible, with any white space as one blank. */
  text(selector) {
    return this.evaluate((it) => {
      const visible = [...document.querySelectorAll(it)].filter((element) => element.checkVisibility());
      return visible
        .map((element) => element.innerText)
        .join(" ")
        .replace(/\s+/g, " ");
    }, selector);
  }

  async shows(selector, wanted) {
    const has = (text) => (wanted instanceof RegExp ? wanted.test(text) : text.includes(wanted));
    await until(
      async () => `${wanted} in ${selector}, which has "${await this.text(selector)}"`,
      async () => has(await this.text(selector)),
    );
  }

  counts(selector, wanted) {
    return this.gives((it) => document.querySelectorAll(it).length, wanted, selector);
  }

  /** The nodes that the map picks out. */
  lights(nodes) {
    return this.gives(() => [...document.querySelectorAll("#map .lit")].map((it) => it.dataset.node).sort(), nodes);
  }

  isAt(hash) {
    return this.gives(() => decodeURIComponent(location.hash), hash);
  }

  /** Waits until the panel has finished loading what the address names now. */
  settles() {
    return this.gives(() => document.querySelector("#panel").dataset.settled === location.hash, true);
  }

  /** Does something that changes the address, which Firefox does only a moment later, and waits for the new view. */
  async goes(action) {
    await this.settles();
    const before = await this.evaluate(() => location.hash);
    await action();
    await this.gives((old) => location.hash !== old, true, before);
    await this.settles();
  }

  /** Clicks or taps the first match that starts with `text`. A redraw can move it away, so a miss is tried again. */
  async hit(selector, { text = "", finger = false } = {}) {
    await until(`a click on ${selector} ${text}`, async () => {
      const point = await this.evaluate(aim, selector, text);
      if (!point) return false;
      await (finger ? this.page.touchscreen.tap(...point) : this.page.mouse.click(...point));
      return this.evaluate(() => window.wasHit());
    });
  }

  click(selector) {
    return this.goes(() => this.hit(selector));
  }

  tap(selector) {
    return this.goes(() => this.hit(selector, { finger: true }));
  }

  /** Clicks the panel's first link that starts with this text. */
  follow(text, within = "#panel") {
    return this.goes(() => this.hit(`${within} a`, { text }));
  }

  async visit(hash) {
    await this.evaluate((it) => void (location.hash = it), hash);
    await this.settles();
  }

  /** A view that arrives takes the focus, so the keys wait for it. */
  async press(...keys) {
    await this.settles();
    for (const key of keys) await this.page.keyboard.press(key);
  }

  /** Presses a key that opens another view. */
  opensWith(key) {
    return this.goes(() => this.press(key));
  }

  /** Into the search box, with no wait for the results. */
  async type(text) {
    await this.evaluate(() => (document.querySelector("#search").focus(), document.querySelector("#search").select()));
    await this.page.keyboard.type(text);
  }

  async search(text) {
    await this.settles();
    await this.type(text);
    await this.gives(() => new URLSearchParams(location.hash.slice(1)).get("search"), text);
    await this.settles();
  }

  /** Saves what is on the screen, if `TOPOFLEET_SCREENSHOTS` names a folder. Chromium also saves it dark. */
  async screenshot(title) {
    const folder = process.env.TOPOFLEET_SCREENSHOTS;
    if (!folder) return;
    fs.mkdirSync(folder, { recursive: true });
    const save = (suffix) => this.page.screenshot({ path: join(folder, `${title}-${suffix}.png`) });
    await save(this.name);
    if (this.name !== "chromium") return;
    await this.page.emulateMediaFeatures([{ name: "prefers-color-scheme", value: "dark" }]);
    await save("dark");
    await this.page.emulateMediaFeatures([]);
  }
}

/** One test for each browser. `body` gets the test, and a way to open a tab. */
export function inEachBrowser(title, body) {
  for (const name of BROWSERS)
    test(`${title} (${name})`, (t) => body(t, (url, viewport) => Tab.open(t, name, url, viewport)));
}

/** The same, for a site that is too slow to start twice. */
export function inEachBrowserWith(title, startSite, body) {
  test(title, async (outer) => {
    const site = await startSite(outer);
    for (const name of BROWSERS)
      await outer.test(name, (t) => body(site, (url, viewport) => Tab.open(t, name, url, viewport)));
  });
}
