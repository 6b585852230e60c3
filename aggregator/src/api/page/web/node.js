// The view of a node.

import { ofCable } from "./address.js";
import { cableRow } from "./cables.js";
import { ago } from "./clock.js";
import { joined, link, make } from "./dom.js";
import { findingSection, worst } from "./findings.js";
import { domainOf } from "./map.js";
import { caseRow } from "./quarantine.js";
import { factList, historyLink, links, pill, row, section, title } from "./widgets.js";

/**
 * @param {NodeDetail} node
 * @param {Port} port
 * @param {Link[]} counting
 */
function portRow(node, port, counting) {
  const near = { device: node.name, port: port.device };
  const far = port.switch ? { device: port.switch, port: port.switch_port ?? "" } : port.expected;
  const isUnseen = port.up && !!port.expected;
  // The members of a bond share a name.
  const isShared = node.ports.some((other) => other !== port && other.device === port.device);
  const witness =
    port.source !== "expected" && make("span", "", `${port.source.split("/").pop()}, `, ago(port.observed_at));
  return cableRow(
    {
      near,
      label: port.device || "adapter",
      far,
      farKind: "switch",
      wire: isUnseen ? "not in sight" : port.up ? (port.rate ?? "up") : "no link",
      style: isUnseen || !port.up ? "down" : port.compute ? "" : "other",
      blamedBy: port.findings,
      address: isShared && far ? ofCable([far]) : null,
      notes: [
        !!port.switch && !port.compute && "not a compute fabric",
        port.guid,
        port.lid !== null && `LID ${port.lid}`,
        witness,
      ],
    },
    node.findings,
    counting,
  );
}

/**
 * A GPU on the PCI bus, and the adapters that a job on it should use.
 * @param {NodeDetail} node
 * @param {Affinity} gpu
 * @param {Pairs} pairs
 */
function pairRow(node, { pci_address, numa_node, pcie_link, distance, devices }, pairs) {
  const ports = node.ports.filter(({ device }) => pairs[pci_address]?.includes(device));
  const tone = worst(node.findings.filter(({ id }) => ports.some(({ findings }) => findings.includes(id))));
  const cabled = new Set(ports.map(({ device }) => device));
  const named = (/** @type {string} */ port) => link(port, cabled.has(port) ? { cable: node.name, port } : null);
  const adapters = devices.map(named);
  // A virtual function has no cable of its own.
  const planes = [...cabled].some((port) => !devices.includes(port)) && joined([...cabled].map(named), ", ");
  const leaves = [...new Set(ports.flatMap((port) => port.switch ?? port.expected?.device ?? []))];
  return row(
    pci_address,
    tone === "ok" ? "silenced" : tone,
    [make("b", "", `GPU ${pci_address} → `, ...(adapters.length ? joined(adapters, ", ") : ["no adapter"]))],
    make(
      "span",
      "",
      ...joined([
        distance,
        pcie_link,
        numa_node !== null && `NUMA ${numa_node}`,
        planes && make("span", "", "over ", ...planes),
        leaves.length > 0 && `to ${leaves.join(", ")}`,
      ]),
    ),
  );
}

/** @param {NodeDetail} node */
function placeOf(node) {
  const { state, version, silent_since } = node.agent;
  const agent = silent_since ? ["silent, last heard ", ago(silent_since)] : [state.replace("-", " ")];
  const pieces = domainOf(node.name)?.split_from ?? [];
  const at = node.gpus.find(({ location }) => location)?.location;
  return factList(
    ["Groups", links("group", [...node.path].reverse(), " › ")],
    ["Why", node.reason],
    ["Last seen", node.absent_since && ago(node.absent_since)],
    [node.domain ? "Domain" : "Block", link(node.block, node.domain ? { domain: node.block } : null)],
    ["Split from", links("domain", pieces)],
    ["Evidence", node.domain_evidence],
    ["Chassis", at && `${at.chassis_serial}, slot ${at.slot}, tray ${at.tray}`],
    ["Agent", make("span", "", ...agent, version && `, version ${version}`)],
    ["Driver", node.driver],
  );
}

/** @type {Load} */
export async function nodeView({ get, name, address }) {
  /** @type {NodeDetail} */
  const node = await get(`api/v1/nodes/${encodeURIComponent(name)}`);
  /** @type {[Links, Pairs]} */
  const [{ links: counting }, pairs] = await Promise.all([
    get("api/v1/links", { nodes: node.name }),
    node.affinity.length ? get("page/pairs", { name: node.name }) : {},
  ]);
  const above = worst(node.findings.filter((finding) => finding.above));
  const isOnlyAbove = ["ok", "info"].includes(node.health) && ["warning", "critical"].includes(above);
  // NVLinks have counters, and no port.
  const others = counting.filter(
    ({ ends: [own] }) => own?.port && node.ports.every(({ device }) => device !== own.port),
  );
  const otherRows = others.flatMap(({ ends: [near] }) => {
    if (!near) return [];
    const blaming = node.findings.filter(({ cables }) => cables.some(({ ends: [own] }) => own?.port === near.port));
    const blamedBy = blaming.map(({ id }) => id);
    return cableRow(
      { near, label: near.port, far: null, farKind: null, wire: "errors", style: "other", blamedBy },
      blaming,
      counting,
    );
  });
  const gpus = node.gpus.map(({ index, name, summary }) =>
    make("li", "", make("b", "", `${index} ${name ?? ""}`), make("span", "", summary)),
  );
  const cables = node.ports.map((port) => portRow(node, port, counting));
  return {
    nodes: [node.name],
    content: [
      title("node", node.name, historyLink(address), isOnlyAbove ? pill(above, "fault above") : pill(node.health)),
      findingSection({ total: node.findings.length, findings: node.findings }, address),
      node.quarantine && section("Quarantine", null, make("ul", "", caseRow(node.quarantine, false))),
      section("Cables", cables.length + otherRows.length, make("ul", "cables", ...cables, ...otherRows)),
      section("Place", null, placeOf(node)),
      section(
        "GPUs and their nearest adapters",
        node.affinity.length,
        make("ul", "pairs", ...node.affinity.map((gpu) => pairRow(node, gpu, pairs))),
      ),
      section("GPUs in NVLink", gpus.length, make("ul", "split-rows", ...gpus)),
    ],
  };
}
