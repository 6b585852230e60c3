// The results of a search.

import { limitOf } from "./address.js";
import { counted, link, make, set } from "./dom.js";
import { findingSection } from "./findings.js";
import { markOf } from "./map.js";
import { hostlist, more, note, row, section, title } from "./widgets.js";

/** @type {Record<string, string>} */
const HEADINGS = { cable: "Cables", group: "Groups", domain: "NVLink domains", switch: "Switches", node: "Nodes" };
const USUAL_LIMIT = 20;

/**
 * @param {Hit} hit
 * @returns {Address}
 */
function addressOf({ kind, name, port }) {
  return port ? { [kind]: name, port } : { [kind]: name };
}

/** @param {Hit} hit */
function hitRow(hit) {
  const { kind, name, note } = hit;
  const tone = kind === "node" ? markOf(name) || "ok" : "silenced";
  const head = kind === "cable" ? [link(note, addressOf(hit))] : [link(name, addressOf(hit)), make("span", "", note)];
  return row(`${name} ${note}`, tone, head);
}

/** @type {Load} */
export async function searchView({ get, name, address }) {
  const limit = limitOf(address, USUAL_LIMIT);
  /** @type {Results} */
  const { sections, best, remark, nodes, hostlist: folded, findings } = await get("page/search", { name, limit });
  const lists = sections.map(({ kind, total, hits }) =>
    section(HEADINGS[kind] ?? kind, total, make("ul", "hits", ...hits.map(hitRow)), more(address, hits.length, total)),
  );
  const isEmpty = !sections.length && !findings.total;
  const areNamed = sections.length > 0 && sections.every(({ kind }) => kind === "node");
  const depend = `${nodes.length === 1 ? "depends" : "depend"} on ${best ? "it" : "these"}`;
  const count = `${counted(nodes.length, "node")} ${areNamed ? "found" : sections.length ? depend : "concerned"}`;
  const [only] = findings.total === 1 && !sections.length ? findings.findings : [];
  return {
    nodes,
    best: best ? addressOf(best) : only && { finding: only.id },
    content: [
      title("search", name),
      set(make("p", "matches", isEmpty ? "Nothing matches." : count), { role: "status" }),
      remark && note(remark),
      isEmpty && note("Search takes part of a name, a hostlist, a GUID, a device and its port, or words of a finding."),
      nodes.length > 1 && hostlist(folded),
      ...lists,
      findingSection(findings, address),
    ],
  };
}
