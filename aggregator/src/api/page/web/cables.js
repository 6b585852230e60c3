// Cables as rows, and the view of one.

import { limitOf, ofCable } from "./address.js";
import { joined, keyed, link, make, set } from "./dom.js";
import { findingSection, worst } from "./findings.js";
import { plot, sparkline } from "./plot.js";
import { cableName, factList, historyLink, nodeSection, note, pill, section, title } from "./widgets.js";

/**
 * @typedef {object} Row
 * @property {End} near
 * @property {string} label What the near end is called in this list.
 * @property {End | null} far
 * @property {"node" | "switch" | null} farKind Null if it has no view.
 * @property {string} wire Its rate, or why it has none.
 * @property {"" | "down" | "other"} style
 * @property {string[]} blamedBy The ids of findings.
 * @property {Address | null} [address] Where its near end does not identify it.
 * @property {Child[]} [notes]
 */

/**
 * @param {Row} row
 * @param {Finding[]} findings
 * @param {Link[]} counting
 */
export function cableRow(
  { near, label, far, farKind, wire, style, blamedBy, address, notes = [] },
  findings,
  counting,
) {
  const tone = worst(findings.filter(({ id }) => blamedBy.includes(id)));
  const counts = counting.find(({ ends }) =>
    ends.some(({ device, port }) => port && device === near.device && port === near.port),
  );
  const ends = far ? [near, far] : [near];
  const target = address ?? ofCable(ends);
  const farPort = far?.port && make("span", "", farKind === "switch" ? ` port ${far.port}` : ` ${far.port}`);
  return keyed(
    cableName(ends),
    make(
      "li",
      `cable ${style} ${tone === "ok" ? "" : tone}`,
      make("b", "", label),
      set(link(wire, target, "wire"), { "aria-label": `Cable ${cableName(ends)}: ${wire}` }),
      make("b", "", far ? link(far.device, farKind && { [farKind]: far.device }) : "far end unknown", farPort),
      notes.some(Boolean) && make("small", "", ...joined(notes)),
      counts && sparkline(counts),
    ),
  );
}

/** @param {Plug} plug */
function plug({ kind, device, port, label, rack, unit }) {
  const where = [port && (kind === "switch" ? `port ${port}` : port), label && label !== port && `panel ${label}`];
  const name = link(device, kind && { [kind]: device });
  return make("span", "", ...joined([name, ...where, rack && `rack ${rack}`, unit && `unit ${unit}`]));
}

/** @type {Load} */
export async function cableView({ get, name, address }) {
  /** @type {Cable} */
  const cable = await get("page/cable", { name, port: address.port ?? "", limit: limitOf(address) });
  const [near, far] = cable.ends;
  const tone = worst(cable.findings.findings);
  const state = cable.up === null ? far && "not in sight" : cable.up ? "up" : "no link";
  const verdict =
    cable.up === false
      ? pill(tone === "ok" ? "silenced" : tone, "no link")
      : pill(tone, tone === "ok" && state ? state : tone);
  return {
    nodes: cable.nodes.length ? cable.nodes : null,
    content: [
      title("cable", cableName([{ device: name, port: address.port ?? "" }]), historyLink(address), verdict),
      factList(
        ["From", near && plug(near)],
        [cable.up === false ? "Expected at" : "To", far && plug(far)],
        ["Link", [state, cable.rate].filter(Boolean).join(", ")],
      ),
      section(
        "Errors",
        null,
        cable.link ? plot(cable.link) : note("No agent or sweep has reported any in the last day."),
      ),
      findingSection(cable.findings, address),
      nodeSection("Nodes that depend on it", cable, address),
    ],
  };
}
