// Which view an address names.

import { cableView } from "./cables.js";
import { findingView } from "./findings.js";
import { domainView, groupView } from "./groups.js";
import { historyView, partHistoryView } from "./history.js";
import { nodeView } from "./node.js";
import { overview, systemView } from "./overview.js";
import { quarantineView } from "./quarantine.js";
import { searchView } from "./search.js";
import { rackView, signoffView } from "./signoff.js";
import { switchView } from "./switch.js";

/** @type {[string, Address, Load][]} */
export const TABS = [
  ["Findings", {}, overview],
  ["History", { history: "" }, historyView],
  ["Quarantine", { quarantine: "" }, quarantineView],
  ["Sign-off", { signoff: "" }, signoffView],
  ["System", { system: "" }, systemView],
];

/** @type {Record<string, Load>} */
const PARTS = {
  node: nodeView,
  switch: switchView,
  group: groupView,
  domain: domainView,
  cable: cableView,
  finding: findingView,
};

/**
 * @param {Address} address
 * @returns {View}
 */
export function viewOf(address) {
  if (address.search) return { kind: "search", name: address.search, load: searchView, searches: true };
  if (address.signoff) return { kind: "sign-off", name: address.signoff, load: rackView };
  for (const [kind, load] of Object.entries(PARTS)) {
    const name = address[kind];
    if (name)
      return "history" in address
        ? { kind: `history of ${kind}`, name, load: partHistoryView(kind) }
        : { kind, name, load };
  }
  const [tab, , load] = TABS.find(([, target]) => Object.keys(target).some((key) => key in address)) ?? [
    "Findings",
    {},
    overview,
  ];
  return { kind: "", name: tab, load, tab };
}
