// A real aggregator that watches the files of a modelled cluster.

import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

/** Generous, because it is only ever spent by a test that fails. */
export const PATIENCE_MS = 90_000;

const binary = (name) => join(process.env.TOPOFLEET_BIN, name);
export const run = (name, words) => promisify(execFile)(binary(name), words, { maxBuffer: 1 << 26 });

/** Polls until there is a value. `what` can be a function, which is asked only on failure. */
export async function until(what, poll, patience = PATIENCE_MS) {
  for (const start = performance.now(); performance.now() - start < patience; await sleep(40)) {
    const value = await poll();
    if (value) return value;
  }
  throw new Error(`timed out: ${typeof what === "string" ? what : await what()}`);
}

/** A child that keeps what it prints, and ends with the test. */
export function start(test, program, words) {
  const child = Object.assign(spawn(program, words, { stdio: ["ignore", "pipe", "pipe"] }), { log: "" });
  [child.stdout, child.stderr].forEach((pipe) => pipe.on("data", (text) => (child.log += text)));
  const ended = once(child, "exit");
  child.stop = (signal = "SIGTERM") => (child.kill("SIGCONT"), child.kill(signal), ended);
  let isOver = false;
  child.on("close", () => (isOver = true));
  child.printed = (pattern, patience) => {
    const look = () => pattern.exec(child.log) ?? (isOver && assert.fail(`ended without ${pattern}: ${child.log}`));
    return until(() => `${pattern} in ${child.log}`, look, patience);
  };
  test.after(() => child.stop());
  return child;
}

const ROOT = fs.mkdtempSync(join(tmpdir(), "topofleet-page-"));
// Only then have all the children that write to it ended.
process.once("exit", () => fs.rmSync(ROOT, { recursive: true, force: true }));

export function scratch() {
  return fs.mkdtempSync(join(ROOT, "site-"));
}

export function toml(table) {
  return Object.entries(table)
    .map(([key, value]) => `${key} = ${JSON.stringify(value)}\n`)
    .join("");
}

export class Site {
  /** Eight racks in two pods, unless `model` says otherwise. `edit` rewrites the fabric's dump. */
  static async start(
    test,
    { model = {}, faults = [], config = "", listen = "127.0.0.1:0", reports = false, edit = (dump) => dump } = {},
  ) {
    const site = Object.assign(new Site(), { test, listen, reports, edit, folder: scratch(), address: "127.0.0.1:0" });
    site.model = { nodes: 144, "units-per-pod": 4, ...model };
    await site.set(...faults);
    fs.writeFileSync(
      site.path("topofleet.toml"),
      `${toml({ "sweep.enabled": false, "settle.quiet": "100ms", "settle.probe-wait": "0s" })}${config}`,
    );
    await site.serve();
    return site;
  }

  get url() {
    return `http://${this.address}/`;
  }

  path(name) {
    return join(this.folder, name);
  }

  /** The cluster has these faults from now on, and no others. */
  async set(...faults) {
    fs.writeFileSync(
      this.path("model.toml"),
      toml(this.model) + faults.map((fault) => `[[fault]]\n${toml(fault)}`).join(""),
    );
    const reports = this.reports ? ["--reports"] : [];
    await run("topofleet-sim", [
      "generate",
      "--model",
      this.path("model.toml"),
      "--out",
      this.path("next"),
      ...reports,
    ]);
    const dump = this.path("next/fabric.txt");
    // An Ethernet cluster has none, and is known by its reports alone.
    const hasDump = fs.existsSync(dump);
    if (hasDump) fs.writeFileSync(dump, this.edit(fs.readFileSync(dump, "utf8")));
    this.files = {
      ...(hasDump && { "--fabric": "fabric.txt" }),
      ...(this.reports ? { "--reports": "reports.jsonl" } : { "--domains": "domains.txt" }),
    };
    for (const name of Object.values(this.files)) fs.renameSync(this.path(`next/${name}`), this.path(name));
  }

  /** Again at the same address, once it has had one. */
  async serve() {
    const files = Object.entries(this.files).flatMap(([flag, name]) => [flag, this.path(name)]);
    const own = [
      "--config",
      this.path("topofleet.toml"),
      "--state-dir",
      this.path("state"),
      "--publish",
      `tree=${this.path("tree.conf")}`,
    ];
    this.daemon = start(this.test, binary("topofleet"), [
      "serve",
      "--listen",
      this.listen,
      "--http",
      this.address,
      ...own,
      ...files,
    ]);
    [, this.address] = await this.daemon.printed(/HTTP on (\S+:\d+)\D/);
  }

  async ready() {
    await until("a first topology", async () => (await fetch(`http://${this.address}/readyz`)).ok);
  }

  async ask(...words) {
    return (await run("topofleet", [...words, "--server", `http://${this.address}`, "--state-dir", this.path("state")]))
      .stdout;
  }

  /** The demo once it has run: real agents, a pulled cable, a split rack and a cable that corrupts data. */
  static async demo(test) {
    const seconds = 300;
    const daemon = start(test, binary("topofleet-sim"), ["demo", "--keep", "--timeout", String(seconds)]);
    await daemon.printed(/^3\. /m, seconds * 1000);
    const [, address] = await daemon.printed(/Open http:\/\/(\S+),/);
    return Object.assign(new Site(), { address });
  }
}

export const LARGE = { nodes: 10_000, "units-per-pod": 16 };
export const pulled = (node, rail) => ({ kind: "pulled-cable", node, rail });
export const slow = (node, rail) => ({ kind: "slow-cable", node, rail });
export const rack = (number, from = 1, to = 18) =>
  Array.from(
    { length: to - from + 1 },
    (_, at) => `gb${String(number).padStart(3, "0")}-${String(from + at).padStart(2, "0")}`,
  );
