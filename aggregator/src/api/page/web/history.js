// What changed: revisions, findings that came and went, replaced parts, and cables that count errors.

import { limitOf, ofCable, without } from "./address.js";
import { ago, span } from "./clock.js";
import { joined, link, make, number } from "./dom.js";
import { hasDomain, hasGroup } from "./map.js";
import { sparkline } from "./plot.js";
import { cableName, hostlistLink, more, note, row, section, title } from "./widgets.js";

const USUAL_LIMIT = 10;
/** The aggregator gives no more. */
const HIGHEST_LIMIT = 1000;
/** A repack can move every rack. */
const MOST_CHANGES = 8;

/**
 * @param {string} level
 * @param {string | null} name It may have gone since.
 */
function place(level, name) {
  if (name === null) return "nowhere";
  const exists = level === "block" ? hasDomain(name) : hasGroup(name);
  return link(name, exists ? { [level === "block" ? "domain" : "group"]: name } : null);
}

/**
 * @param {Revision} revision
 * @param {number} most Of its changes.
 */
export function revisionRow({ number: revision, at, cause, diff }, most = MOST_CHANGES) {
  const line = (/** @type {Child[]} */ ...parts) => make("span", "change", ...parts);
  const changes = [
    diff.added_hostlist && line("Added ", hostlistLink(diff.added_hostlist)),
    diff.removed_hostlist && line("Removed ", make("code", "", diff.removed_hostlist)),
    ...diff.moves.map(({ level, from, to, hostlist }) =>
      line(hostlistLink(hostlist), ` ${level} `, place(level, from), " → ", place(level, to)),
    ),
    ...diff.renamed.map(({ from, to }) => line(`${from} is now called ${to}`)),
    diff.block_sizes && line(`Block sizes ${diff.block_sizes.map((sizes) => sizes.join(",")).join(" → ")}`),
  ].filter(Boolean);
  const rest =
    changes.length > most &&
    line(`and ${number(changes.length - most)} more; `, make("code", "", "topofleet history"), " has them all");
  const head = [make("b", "", `Revision ${revision}: ${diff.summary}`), ago(at)];
  return row(
    `revision ${revision}`,
    "info",
    head,
    make("span", "cause", `Cause: ${cause}`),
    ...changes.slice(0, most),
    rest,
  );
}

/** @param {FindingEvent} event */
function episodeRow({ id, kind, severity, message, hostlist, began, ended, at, above }) {
  const start = began ?? at;
  const end = ended ? [`cleared after ${span(Date.parse(ended) - Date.parse(start))}`] : ["still there"];
  const head = [make("b", "", link(kind, { finding: id })), ago(start)];
  const nodes = hostlist && hostlistLink(hostlist);
  return row(
    `${id} ${start}`,
    ended ? "ok" : severity,
    head,
    message,
    make("span", "", ...joined([severity, above && "on the uplinks", ...end, nodes])),
  );
}

/** @param {Replacement} replacement */
function replacementRow({ at, part, device, message }) {
  const name = link(device, { [part === "switch" ? "switch" : "node"]: device });
  return row(`${at} ${message}`, "info", [make("b", "", name), ago(at)], message);
}

/**
 * @param {Past} past
 * @param {Address} address
 */
function sections(past, address) {
  const limit = limitOf(address, USUAL_LIMIT);
  // A finding's start and its end are two events, and one row.
  const episodes = new Map(past.findings.map((event) => [`${event.id} ${event.began}`, event]));
  /** @type {(heading: string, fetched: unknown[], rows: HTMLElement[]) => Child} */
  const list = (heading, { length }, rows) =>
    length > 0 &&
    section(
      heading,
      null,
      make("ul", "", ...rows),
      past.more && length === limit && limit < HIGHEST_LIMIT && more(address, limit, null),
    );
  const lists = [
    list(
      "Revisions",
      past.revisions,
      past.revisions.map((revision) => revisionRow(revision, Math.max(MOST_CHANGES, limit))),
    ),
    list("Faults", past.findings, [...episodes.values()].map(episodeRow)),
    list("Replaced parts", past.replacements, past.replacements.map(replacementRow)),
  ];
  return lists.some(Boolean) ? lists : [note("Nothing has happened.")];
}

/** @param {Past} past */
function start({ kept_since }) {
  return kept_since && note("The record of faults began ", ago(kept_since), ".");
}

/** @type {Load} */
export async function historyView({ get, address }) {
  const limit = limitOf(address, USUAL_LIMIT);
  /** @type {[Past, Links]} */
  const [past, { total, links }] = await Promise.all([
    get("api/v1/history", { limit }),
    get("api/v1/links", { limit }),
  ]);
  const cables = links.map((counts) => {
    const name = cableName(counts.ends);
    return row(name, counts.faulty ? "warning" : "silenced", [link(name, ofCable(counts.ends))], sparkline(counts));
  });
  return {
    content: [
      title("", "History"),
      ...sections(past, address),
      section(
        "Cables with errors in the last day",
        total,
        make("ul", "", ...cables),
        limit < HIGHEST_LIMIT && more(address, links.length, total),
      ),
      start(past),
    ],
  };
}

/**
 * @param {string} kind
 * @returns {Load}
 */
export function partHistoryView(kind) {
  return async ({ get, name, address }) => {
    const port = address.port ?? "";
    /** @type {Past} */
    const past = await get(`page/history/${kind}`, { name, port, limit: limitOf(address, USUAL_LIMIT) });
    const present = link("As it is now", without(address, "history", "limit"), "action");
    return {
      content: [
        title(`history of ${kind}`, `${name} ${port}`.trim(), present),
        ...sections(past, address),
        start(past),
      ],
    };
  };
}
