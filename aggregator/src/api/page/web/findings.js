// Findings as cards, and the view of one.

import { limitOf, ofCable } from "./address.js";
import { Refused } from "./api.js";
import { ago } from "./clock.js";
import { joined, keyed, link, make, prose } from "./dom.js";
import { partHistoryView } from "./history.js";
import { plot } from "./plot.js";
import { cableName, factList, historyLink, links, more, nodeSection, note, pill, section, title } from "./widgets.js";

/** A card links this many of each kind of subject. The finding's own view has them all. */
const MOST_LINKS = 3;

/**
 * The worst of the findings that count.
 * @param {Finding[]} findings
 * @returns {Health}
 */
export function worst(findings) {
  const audible = findings.filter(({ silence }) => !silence);
  /** @type {Health[]} */
  const order = ["critical", "warning", "info"];
  return order.find((tone) => audible.some(({ severity }) => severity === tone)) ?? "ok";
}

/**
 * A faulty cable does not make its switch faulty.
 * @param {Finding[]} findings
 * @param {string} name
 */
export function healthOfSwitch(findings, name) {
  return worst(
    findings.filter(
      ({ kind, switches, cables }) => switches.includes(name) && (kind === "missing-switch" || !cables.length),
    ),
  );
}

/** @param {Finding} finding */
function body({ message, remedy, silence }) {
  const silenced =
    silence && make("p", "remedy", `Silenced: ${silence.reason}. That ends `, ago(silence.expires_at), ".");
  return [make("p", "message", message), silenced ?? make("p", "remedy", ...prose(remedy))];
}

/**
 * @param {Finding} finding
 * @param {Address} here What it shows needs no link.
 */
function card(finding, here) {
  const { id, kind, severity, nodes, switches, cables, silence, since, above } = finding;
  const few = (/** @type {string[]} */ names) =>
    names.length > MOST_LINKS ? [] : names.filter((name) => ![here.node, here.switch].includes(name));
  const [only] = cables.length === 1 ? cables : [];
  const onlyCable = only && !here.cable && ofCable(only.ends);
  const chips = [
    ...few(nodes).map((node) => link(node, { node }, "chip")),
    ...few(switches).map((name) => link(name, { switch: name }, "chip")),
    ...(onlyCable ? [link("the cable", onlyCable, "chip")] : []),
  ];
  const leadsFurther =
    !above && (nodes.length > MOST_LINKS || kind === "domain-short" || (!nodes.length && switches.length));
  if (leadsFurther) chips.push(link(nodes.length ? `${nodes.length} nodes` : "its nodes", { finding: id }, "chip"));
  const remarks = joined([silence ? "silenced" : severity, above && "above this node", since && ago(since)]);
  const head = make("h4", "", link(kind, { finding: id }), make("span", "", ...remarks));
  const where = chips.length > 0 && make("p", "chips", ...chips);
  return keyed(id, make("article", `finding ${silence ? "silenced" : severity}`, head, ...body(finding), where));
}

/**
 * @param {Findings} found
 * @param {Address} address
 */
export function cards({ total, findings }, address) {
  const shown = findings.slice(0, limitOf(address));
  return [...shown.map((finding) => card(finding, address)), more(address, shown.length, total)];
}

/**
 * @param {Findings} found
 * @param {Address} address
 */
export function findingSection(found, address) {
  return section("Findings", found.total, ...cards(found, address));
}

/** @type {Load} */
export async function findingView(asked) {
  const { get, name, address } = asked;
  /** @type {OneFinding} */
  let part;
  try {
    part = await get("page/finding", { name });
  } catch (error) {
    if (!(error instanceof Refused && error.code === 404)) throw error;
    // A link in a ticket outlives its finding.
    const past = await partHistoryView("finding")(asked);
    const gone = note("No finding has this id now. It has cleared, or it has spread and has another id.");
    return { content: [title("finding", name, pill("ok", "not present")), gone, ...past.content.slice(1)] };
  }
  const [finding] = part.findings.findings;
  if (!finding) return { content: [] };
  const { kind, severity, silence, since, switches, cables } = finding;
  const shown = cables.slice(0, limitOf(address));
  const rows = shown.map(({ ends }) => make("li", "", link(cableName(ends), ofCable(ends))));
  return {
    nodes: part.nodes.length ? part.nodes : null,
    content: [
      title("finding", kind, historyLink(address), silence ? pill("silenced") : pill(severity)),
      make("div", "story", ...body(finding)),
      factList(
        ["Began", since && ago(since)],
        ["Switches", links("switch", switches)],
        ["Domains", links("domain", part.domains)],
        ["Id", make("code", "", name)],
      ),
      section("Cables", cables.length, make("ul", "plain", ...rows), more(address, shown.length, cables.length)),
      ...part.links.map((counts) => section(`Errors on ${cableName(counts.ends)}`, null, plot(counts))),
      nodeSection("Nodes", part, address),
    ],
  };
}
