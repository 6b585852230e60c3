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

  /** Waits for an expression in the page to have a value. */
  async gives(action, wanted, ...values) {
    const get = () => this.evaluate(action, ...values);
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

  /** The last view stays for a moment while the next loads. */
  loaded() {
    return this.gives(() => document.querySelector("#panel").ariaBusy === "true", false);
  }

  async click(selector) {
    await this.loaded();
    await (await this.page.waitForSelector(selector, { visible: true })).click();
  }

  /** Clicks the panel's first link that starts with this text. */
  async follow(text, within = "#panel") {
    const find = (scope, start) =>
      [...document.querySelectorAll(`${scope} a`)].find((it) => it.textContent.startsWith(start));
    await this.loaded();
    await until(`a link ${text} in ${within}`, () =>
      this.evaluate(`!!(${find})(${JSON.stringify(within)}, ${JSON.stringify(text)})`),
    );
    await (await this.page.evaluateHandle(find, within, text)).click();
  }

  async visit(hash) {
    await this.evaluate((it) => void (location.hash = it), hash);
  }

  async press(...keys) {
    for (const key of keys) await this.page.keyboard.press(key);
  }

  async search(text) {
    await this.evaluate(() => (document.querySelector("#search").focus(), document.querySelector("#search").select()));
    await this.page.keyboard.type(text);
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
