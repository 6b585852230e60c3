// The view of a switch.

import { limitOf } from "./address.js";
import { cableRow } from "./cables.js";
import { counted, link, make } from "./dom.js";
import { findingSection, healthOfSwitch } from "./findings.js";
import { hasNode } from "./map.js";
import { factList, historyLink, hostlistLink, more, nodeSection, note, pill, row, section, title } from "./widgets.js";

/**
 * @param {Switch} shown
 * @param {SwitchCable} cable
 * @param {Link[]} counting
 */
function switchRow(shown, { port, far, leads, up, rate, findings }, counting) {
  const farKind = leads !== "host" ? "switch" : hasNode(far.device) ? "node" : null;
  const [near, wire] = [{ device: shown.name, port }, up ? (rate ?? "up") : "no link"];
  return cableRow(
    { near, label: port, far, farKind, wire, style: up ? "" : "down", blamedBy: findings },
    shown.findings,
    counting,
  );
}

/** @type {Load} */
export async function switchView({ get, name, address }) {
  /** @type {[Switch, Links]} */
  const [shown, { links: counting }] = await Promise.all([
    get(`api/v1/switches/${encodeURIComponent(name)}`),
    get("api/v1/links", { switch: name }),
  ]);
  const { up, tier, group, losses, lost_switch_cables } = shown;
  const lossRows = losses.map(({ hostlist, nodes, what, cut_off }) =>
    row(
      what,
      cut_off ? "critical" : up ? "silenced" : "warning",
      [`${counted(nodes, "node")} ${up ? "would lose" : "lost"} ${what}`],
      hostlistLink(hostlist),
    ),
  );
  const limit = limitOf(address, 144);
  /** @type {(heading: string, ...leads: string[]) => Child} */
  const cables = (heading, ...leads) => {
    const own = shown.cables.filter((cable) => leads.includes(cable.leads));
    const rows = own.slice(0, limit).map((cable) => switchRow(shown, cable, counting));
    return section(heading, own.length, make("ul", "cables", ...rows), more(address, limit, own.length));
  };
  const role = tier ? `, ${counted(tier, "tier")} above the leaves` : ", as a leaf";
  const tone = healthOfSwitch(shown.findings, shown.name);
  return {
    nodes: shown.nodes.length ? shown.nodes : null,
    content: [
      title(
        "switch",
        shown.name,
        historyLink(address),
        up ? pill(tone, tone === "ok" ? "up" : tone) : pill("critical", "not on the fabric"),
      ),
      factList(
        ["Group", group ? make("span", "", link(group, { group }), role) : "none: it is not in the tree"],
        ["GUID", shown.guid && make("code", "", shown.guid)],
        ["Missing", lost_switch_cables > 0 && `${counted(lost_switch_cables, "cable")} to other switches`],
      ),
      findingSection({ total: shown.findings.length, findings: shown.findings }, address),
      losses.length
        ? section(up ? "If it went off" : "What is lost", null, make("ul", "", ...lossRows))
        : note("No scheduled node depends on it."),
      nodeSection("Nodes that depend on it", shown, address),
      cables("Cables to hosts", "host"),
      cables("Cables down", "down"),
      cables("Uplinks", "up"),
      cables("Cables to other switches", "across"),
    ],
  };
}
