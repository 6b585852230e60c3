// The cluster as nested boxes, with a square for each node.

import { byId, counted, link, make, set } from "./dom.js";

/**
 * @typedef {object} Box
 * @property {HTMLElement} element
 * @property {Box[]} parts Empty for a run of nodes.
 * @property {number} across How many parts, or nodes, it would like side by side.
 */

/** In pixels. `area` is about what one node then takes, with its share of frames and titles. */
const ZOOMS = [
  { name: "micro", cell: 3, gap: 1, inset: 1, space: 2, area: 0 },
  { name: "tiny", cell: 5, gap: 1, inset: 1, space: 3, area: 105 },
  { name: "small", cell: 8, gap: 1, inset: 2, space: 4, area: 330 },
  { name: "medium", cell: 12, gap: 2, inset: 3, space: 6, area: 800 },
  { name: "large", cell: 18, gap: 2, inset: 4, space: 8, area: 1900 },
];
const map = byId("map");
/** @type {Map<string, Cell>} In the order of drawing. */
export const cells = new Map();
/** @type {Map<string, HTMLElement[]>} The boxes of each NVLink domain, which can span leaves. */
export const domainBoxes = new Map();
/** @type {Set<string>} */
const groups = new Set();
/** @type {Box[]} */
let rootBoxes = [];
/** @type {Marks} */
let marks = {};
/** @type {Set<string>} */
let lit = new Set();
/** @type {number | null} */
let chosenZoom = null;

/** @param {Group[]} roots */
export function draw(roots) {
  cells.clear();
  domainBoxes.clear();
  groups.clear();
  rootBoxes = roots.map((root) => groupBox(root, []));
  zoom(0);
  const boxes = rootBoxes.map((box) => box.element);
  map.replaceChildren(...(boxes.length ? boxes : [make("p", "note", "No nodes are known yet.")]));
  [...Object.keys(marks), ...lit].forEach(paint);
}

/**
 * The map is one stop for Tab, and has keys of its own for these links.
 * @param {string} text
 * @param {Address} target
 */
function label(text, target) {
  return set(link(text, target), { tabindex: -1 });
}

/**
 * @param {Group} group
 * @param {string[]} above
 * @returns {Box}
 */
function groupBox(group, above) {
  const path = [...above, group.name];
  const before = cells.size;
  groups.add(group.name);
  const parts = [
    ...group.children.map((child) => groupBox(child, path)),
    ...group.runs.map((run) => runBox(run, path)),
  ];
  const title = make(
    "h2",
    "",
    label(group.name, { group: group.name }),
    make("span", "", counted(cells.size - before, "node")),
  );
  const kind = group.children.length ? "upper" : group.name === "unplaced" ? "leaf unplaced" : "leaf";
  const element = make("section", kind, title, make("div", "parts", ...parts.map((part) => part.element)));
  // The pieces of a split rack go under each other, so that it keeps its neighbours' width.
  return { element, parts, across: Math.ceil(Math.sqrt(parts.length / (group.children.length ? 1 : 3))) };
}

/**
 * @param {Run} run
 * @param {string[]} path The groups above it, from the root.
 * @returns {Box}
 */
function runBox({ domain, nodes }, path) {
  const grid = make("div", "grid");
  // Nine columns show an NVL72 rack as two rows, and eight suit the powers of two.
  const across = Math.max(nodes.length % 8 ? 9 : 8, Math.floor(Math.sqrt(nodes.length * 2)));
  grid.style.setProperty("--columns", String(across));
  for (const name of nodes) {
    const element = make("i", "node");
    element.dataset.node = name;
    element.dataset.label = /(\d{1,3})\D*$/.exec(name.split(".")[0] ?? "")?.[1] ?? "";
    cells.set(name, { name, element, path, domain });
    grid.append(element);
  }
  if (!domain) return { element: make("div", "run", grid), parts: [], across };
  const { block, split_from } = domain;
  const name = label(block === path.at(-1) && !split_from.length ? "NVLink" : block, { domain: block });
  const title = make("h3", "", name, split_from.length > 0 && make("span", "", "split"));
  const known = domainBoxes.get(block) ?? [];
  // Tints go round in the order of drawing, so that the halves of a split rack differ.
  const classes = known[0]?.className ?? `run domain tint${domainBoxes.size % 4}${split_from.length ? " split" : ""}`;
  const box = make("div", classes, grid, title);
  domainBoxes.set(block, [...known, box]);
  return { element: box, parts: [], across };
}

export const hasNode = (/** @type {string} */ name) => cells.has(name);
export const hasGroup = (/** @type {string} */ name) => groups.has(name);
export const hasDomain = (/** @type {string} */ block) => domainBoxes.has(block);
export const domainOf = (/** @type {string} */ node) => cells.get(node)?.domain;

/**
 * A node's classes, its own health first. Empty for a sound one.
 * @param {string} name
 */
export function markOf(name) {
  return (Object.hasOwn(marks, name) && marks[name]) || "";
}

/** @param {string} name */
function paint(name) {
  const classes = ["node", markOf(name), lit.has(name) && "lit"];
  const element = cells.get(name)?.element;
  if (element) element.className = classes.filter(Boolean).join(" ");
}

/** @param {Marks} latest */
export function mark(latest) {
  const touched = Object.keys({ ...marks, ...latest }).filter((name) => marks[name] !== latest[name]);
  marks = latest;
  touched.forEach(paint);
}

/**
 * Picks nodes out, and fades the others. One node among large squares needs only its ring.
 * @param {string[] | null} names `null` shows all alike.
 */
export function light(names) {
  const latest = new Set(names);
  const touched = [...lit, ...latest].filter((name) => lit.has(name) !== latest.has(name));
  lit = latest;
  touched.forEach(paint);
  map.classList.toggle("faded", names !== null);
  map.classList.toggle("one", lit.size === 1);
  map.classList.toggle("few", lit.size <= 8);
}

export function firstLit() {
  return cells.get([...lit][0] ?? "");
}

/** Scrolls to the nodes that are picked out, unless the keyboard is on the map. */
export function reveal() {
  if (!map.matches(":focus-visible")) firstLit()?.element.scrollIntoView({ block: "nearest" });
}

/** @param {number} step Zero keeps the reader's choice, or else fits the cluster to the window. */
export function zoom(step) {
  const room = (map.clientWidth * map.clientHeight) / Math.max(cells.size, 1);
  // A finger needs a larger square than a mouse does, and scrolls more readily.
  const reach = matchMedia("(max-width: 700px)").matches ? 3 : 1;
  const fitting = ZOOMS.filter(({ area }) => area <= room * reach).length - 1;
  const level = (chosenZoom ?? fitting) + step;
  const scale = ZOOMS[level];
  if (!scale) return;
  if (step) chosenZoom = level;
  const { name, cell, gap, inset, space } = scale;
  map.dataset.zoom = name;
  map.classList.toggle("dense", cell < 8);
  for (const [key, pixels] of Object.entries({ cell, gap, inset, space })) {
    map.style.setProperty(`--${key}`, `${pixels}px`);
  }
  /**
   * Tells each box how narrow its columns may be, and returns the width that it would like.
   * @type {(box: Box) => number}
   */
  const measure = ({ element, parts, across }) => {
    if (!parts.length) return across * (cell + gap) - gap + 2 * inset + 2;
    const least = Math.max(...parts.map(measure));
    element.style.setProperty("--least", `${least}px`);
    const frame = cell < 8 && element.classList.contains("leaf") ? 0 : 2 * space + 2;
    return across * (least + space) - space + frame;
  };
  map.style.setProperty("--least", `${Math.max(0, ...rootBoxes.map(measure))}px`);
}
