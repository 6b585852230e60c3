// The views of a group of the tree and of an NVLink domain.

import { limitOf } from "./address.js";
import { link, make } from "./dom.js";
import { findingSection, healthOfSwitch, worst } from "./findings.js";
import { factList, historyLink, links, more, nodeSection, pill, section, title } from "./widgets.js";

/**
 * @param {string} heading
 * @param {HTMLElement[]} all
 * @param {Address} address
 */
function chipSection(heading, all, address) {
  const limit = limitOf(address);
  return section(heading, all.length, make("p", "chips", ...all.slice(0, limit)), more(address, limit, all.length));
}

/** @type {Load} */
export async function groupView({ get, name, address }) {
  /** @type {GroupDetail} */
  const group = await get("page/group", { name, limit: limitOf(address) });
  const { findings } = group.findings;
  const switches = group.switches.map(({ name, up }) => {
    const tone = up ? healthOfSwitch(findings, name) : "critical";
    return link(up ? name : `${name} (not on the fabric)`, { switch: name }, `chip ${tone}`);
  });
  const isLeaf = !group.children.length;
  return {
    nodes: group.nodes,
    content: [
      title(isLeaf ? "leaf group" : "group", group.name, historyLink(address), pill(worst(findings))),
      factList(
        ["Under", links("group", [...group.path].reverse(), " › ")],
        ["Domains", links("domain", group.domains)],
        ["Sign-off", isLeaf && group.name !== "unplaced" && link("its checks and work order", { signoff: group.name })],
      ),
      chipSection("Switches", switches, address),
      chipSection(
        "Groups in it",
        group.children.map((child) => link(child, { group: child }, "chip")),
        address,
      ),
      nodeSection("Nodes", group, address),
      findingSection(group.findings, address),
    ],
  };
}

/** @type {Load} */
export async function domainView({ get, name, address }) {
  /** @type {DomainDetail} */
  const domain = await get("page/domain", { name, limit: limitOf(address) });
  const pieces = links("domain", domain.split_from);
  const split = " in the same rack. NVLink traffic cannot pass between the pieces.";
  return {
    nodes: domain.nodes,
    content: [
      title("NVLink domain", domain.name, historyLink(address), pill(worst(domain.findings.findings))),
      pieces && make("p", "callout info", make("b", "", "Split rack. "), "It is partitioned from ", pieces, split),
      factList(
        ["Id", make("code", "", domain.id)],
        ["Blocks", domain.blocks.length > 1 && domain.blocks.join(", ")],
        ["Groups", links("group", domain.groups)],
      ),
      nodeSection("Nodes", domain, address),
      findingSection(domain.findings, address),
    ],
  };
}
