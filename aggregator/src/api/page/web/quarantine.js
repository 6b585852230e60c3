// The nodes that are kept from jobs, or would be.

import { limitOf } from "./address.js";
import { ago } from "./clock.js";
import { counted, joined, link, make, prose } from "./dom.js";
import { hostlist, more, note, pill, row, section, title } from "./widgets.js";

/** @type {Record<string, [tone: string, heading: string]>} */
const STATES = {
  drained: ["critical", "Drained"],
  draining: ["critical", "Being drained"],
  releasing: ["info", "Being released"],
  "would-drain": ["warning", "Would be drained"],
  "over-limit": ["warning", "Sick, and left in service by the limit"],
  "left-drained": ["warning", "Left drained"],
  pending: ["info", "Not sick for long enough"],
  "out-of-service": ["silenced", "Taken out by someone else"],
};

/** @type {Record<string, string>} */
const MODES = {
  off: "The quarantine is off.",
  "dry-run":
    'This is a dry run, which drains nothing. Set `apply = "on"` under `[quarantine]` to keep jobs off sick nodes.',
  on: "topofleet drains sick nodes, and releases them once they are sound.",
};

/**
 * @param {QuarantineCase} entry
 * @param {boolean} listed False in the node's own view, which has the finding already.
 */
export function caseRow({ node, state, kind, message, since, due, obstacle }, listed) {
  const [tone, heading] = STATES[state] ?? ["info", state];
  const next = due && make("span", "", state === "pending" ? "due " : "to be released ", ago(due));
  const head = [make("b", "", listed ? link(node, { node }) : heading), since && ago(since)];
  return row(
    node,
    tone,
    head,
    listed && message,
    make("span", "", ...joined([`For ${kind}`, next, obstacle && `held because ${obstacle}`])),
  );
}

/** @type {Load} */
export async function quarantineView({ get, address }) {
  /** @type {Quarantine} */
  const { apply, max_nodes, paused, states, cases } = await get("api/v1/quarantine");
  const limit = limitOf(address);
  const lists = states.map(({ state, nodes, hostlist: folded }) => {
    const rows = cases
      .filter((entry) => entry.state === state)
      .slice(0, limit)
      .map((entry) => caseRow(entry, true));
    return section(
      STATES[state]?.[1] ?? state,
      nodes,
      nodes > 1 && hostlist(folded),
      make("ul", "", ...rows),
      more(address, limit, nodes),
    );
  });
  return {
    nodes: cases.length ? cases.map(({ node }) => node) : null,
    content: [
      title("", "Quarantine", pill(apply === "on" ? "ok" : "silenced", apply.replace("-", " "))),
      note(...prose(MODES[apply] ?? ""), apply !== "off" && ` The limit is ${counted(max_nodes, "node")}.`),
      paused && make("p", "callout warning", `Paused: ${paused}`),
      ...(cases.length ? lists : [note("No node is in quarantine, or on its way there.")]),
    ],
  };
}
