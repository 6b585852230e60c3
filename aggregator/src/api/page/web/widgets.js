// The pieces that views share.

import { limitOf, without } from "./address.js";
import { joined, keyed, link, make, number, present, set } from "./dom.js";
import { markOf } from "./map.js";

/**
 * @param {string} tone
 * @param {string} text
 */
export function pill(tone, text = tone) {
  return make("span", `pill ${tone}`, text);
}

/**
 * A view's heading, which gets the focus when the view opens.
 * @param {string} kind
 * @param {string} name
 * @param {...Child} beside
 */
export function title(kind, name, ...beside) {
  const heading = set(make("h2", "", kind && make("small", "", kind), make("span", "name", name)), { tabindex: -1 });
  return keyed("title", make("div", "title", heading, ...beside));
}

/** @param {Address} address */
export function historyLink(address) {
  return link("Its history", { history: "", ...without(address, "limit") }, "action");
}

/**
 * Nothing if it has no content.
 * @param {string} heading
 * @param {number | null} count
 * @param {...Child} content
 */
export function section(heading, count, ...content) {
  const head = make("h3", "", heading, count !== null && make("span", "", number(count)));
  return count !== 0 && present(content).length > 0 && keyed(heading, make("section", "", head, ...content));
}

/** @param {...Child} content */
export function note(...content) {
  return make("p", "note", ...content);
}

/** @param {...[Child, Child]} rows Those without a value are left out. */
export function facts(...rows) {
  return rows.map(([term, value]) => {
    const key = typeof term === "string" ? term : "";
    return value && keyed(key, make("div", "", make("dt", "", term), make("dd", "", value)));
  });
}

/** @param {...[Child, Child]} rows */
export function factList(...rows) {
  return make("dl", "", ...facts(...rows));
}

/**
 * @param {string} kind
 * @param {string[]} names
 */
export function links(kind, names, between = ", ") {
  return (
    names.length > 0 &&
    make(
      "span",
      "",
      ...joined(
        names.map((name) => link(name, { [kind]: name })),
        between,
      ),
    )
  );
}

/**
 * A row with a dot in its tone.
 * @param {string} key
 * @param {string} tone
 * @param {Child[]} head
 * @param {...Child} lines
 */
export function row(key, tone, head, ...lines) {
  const rest = present(lines.filter(Boolean)).map((line) => make("div", "line", line));
  return keyed(key, make("li", `row ${tone}`, make("div", "head", ...head), ...rest));
}

/**
 * @param {Address} address
 * @param {number} shown
 * @param {number | null} total Null if it is only known to be larger.
 */
export function more(address, shown, total) {
  const text = total === null ? "Show more" : `Show more of the ${number(total)}`;
  const longer = link(text, { ...address, limit: String(Math.max(shown, limitOf(address)) * 4) }, "more");
  return (total === null || shown < total) && keyed("more", longer);
}

/** @param {string} text */
export function hostlist(text) {
  return make("code", "hostlist", text);
}

/**
 * A hostlist that leads to its nodes, unless it is too long for an address.
 * @param {string} text
 */
export function hostlistLink(text) {
  return text.length > 2000
    ? hostlist(text)
    : link(text, /[[,]/.test(text) ? { search: text } : { node: text }, "chip list");
}

/** @param {string[]} names */
export function nodeChips(names) {
  return make("p", "chips", ...names.map((node) => link(node, { node }, `chip ${markOf(node)}`)));
}

/**
 * Where not all fit, those with a fault come first.
 * @param {string} heading
 * @param {{ nodes: string[], hostlist: string }} part
 * @param {Address} address
 */
export function nodeSection(heading, { nodes, hostlist: folded }, address) {
  const limit = limitOf(address);
  const isSick = (/** @type {string} */ node) => /^(warning|critical)/.test(markOf(node));
  const ordered = nodes.length > limit ? [...nodes.filter(isSick), ...nodes.filter((node) => !isSick(node))] : nodes;
  const chips = nodeChips(ordered.slice(0, limit));
  return section(
    heading,
    nodes.length,
    nodes.length > 1 && hostlist(folded),
    chips,
    more(address, limit, nodes.length),
  );
}

/** @param {End[]} ends */
export function cableName(ends) {
  return ends.map(({ device, port }) => `${device} ${/^\d/.test(port) ? "port " : ""}${port}`.trim()).join(" – ");
}
