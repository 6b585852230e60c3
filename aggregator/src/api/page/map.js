// The cluster as nested boxes, with a square for each node.

import { byId, counted, make } from "./dom.js";

/**
 * @typedef {object} Cell
 * @property {string} name
 * @property {HTMLElement} element
 * @property {string} place The groups above it, from the root.
 * @property {Run["domain"]} domain
 * @property {string} words Everything that a search may match, in lower case.
 */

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
  { name: "large", cell: 19, gap: 2, inset: 4, space: 8, area: 1900 },
];
const map = byId("map");
/** @type {Map<string, Cell>} */
const cells = new Map();
/** @type {WeakMap<EventTarget, Cell>} */
const cellOf = new WeakMap();
/** @type {Map<number, HTMLElement[]>} The boxes of each NVLink domain, which can span leaves. */
const domainBoxes = new Map();
/** @type {Box[]} */
let rootBoxes = [];
/** @type {HTMLElement[]} */
let pointedBoxes = [];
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
  rootBoxes = roots.map((root) => groupBox(root, []));
  zoom(0);
  const boxes = rootBoxes.map((box) => box.element);
  map.replaceChildren(...(boxes.length ? boxes : [make("p", "empty", "No nodes are known yet.")]));
  [...Object.keys(marks), ...lit].forEach(paint);
}

/**
 * @param {Group} group
 * @param {string[]} above
 * @returns {Box}
 */
function groupBox(group, above) {
  const path = [...above, group.name];
  const before = cells.size;
  const parts = [
    ...group.children.map((child) => groupBox(child, path)),
    ...group.runs.map((run) => runBox(run, group.name, path.join(" › "))),
  ];
  const title = make("h2", "", make("b", "", group.name), make("span", "", counted(cells.size - before, "node")));
  const kind = group.children.length ? "upper" : group.name === "unplaced" ? "leaf unplaced" : "leaf";
  const element = make("section", kind, title, make("div", "parts", ...parts.map((part) => part.element)));
  // The pieces of a split rack go under each other, so that it keeps its neighbours' width.
  return { element, parts, across: Math.ceil(Math.sqrt(parts.length / (group.children.length ? 1 : 3))) };
}

/**
 * @param {Run} run
 * @param {string} leaf
 * @param {string} place
 * @returns {Box}
 */
function runBox({ domain, nodes }, leaf, place) {
  const grid = make("div", "grid");
  // Nine columns show an NVL72 rack as two rows, and eight suit the powers of two.
  const across = Math.max(nodes.length % 8 ? 9 : 8, Math.floor(Math.sqrt(nodes.length * 2)));
  grid.style.setProperty("--columns", String(across));
  const context = `\n${place}\n${domain?.block ?? ""}\n${domain?.id ?? ""}`;
  for (const name of nodes) {
    const element = make("i", "node");
    element.dataset.node = name;
    element.dataset.label = /(\d{1,3})\D*$/.exec(name.split(".")[0] ?? "")?.[1] ?? "";
    const cell = { name, element, place, domain, words: (name + context).toLowerCase() };
    cells.set(name, cell);
    cellOf.set(element, cell);
    grid.append(element);
  }
  if (!domain) return { element: make("div", "run", grid), parts: [], across };
  const label = make("h3", "", domain.block === leaf ? "NVLink" : domain.block);
  const known = domainBoxes.get(domain.index) ?? [];
  // Tints go round in the order of drawing, so that the halves of a split rack differ.
  const box = make("div", known[0]?.className ?? `run domain tint${domainBoxes.size % 4}`, grid, label);
  domainBoxes.set(domain.index, [...known, box]);
  return { element: box, parts: [], across };
}

/** @param {string} name */
function paint(name) {
  const classes = ["node", Object.hasOwn(marks, name) && marks[name], lit.has(name) && "lit"];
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
 * Picks nodes out. `null` shows all alike.
 * @param {string[] | null} names
 * @param {boolean} fade Whether the others fade, as they must where squares are too small to find.
 */
export function light(names, fade) {
  const latest = new Set(names);
  const touched = [...lit, ...latest].filter((name) => lit.has(name) !== latest.has(name));
  lit = latest;
  touched.forEach(paint);
  map.classList.toggle("faded", names !== null && (fade || map.classList.contains("dense")));
  map.classList.toggle("few", lit.size <= 8);
}

/** @param {string | undefined} name */
export function reveal(name) {
  cells.get(name ?? "")?.element.scrollIntoView({ block: "nearest" });
}

/**
 * The nodes whose name, groups or domain contain a text. An exact name comes first.
 * @param {string} text In lower case.
 */
export function search(text) {
  const names = [...cells.values()].filter((cell) => cell.words.includes(text)).map((cell) => cell.name);
  return names.sort((a, b) => Number(b.toLowerCase() === text) - Number(a.toLowerCase() === text));
}

/** @param {number} step Zero keeps the reader's choice, or else fits the cluster to the window. */
export function zoom(step) {
  const room = (map.clientWidth * innerHeight * 0.85) / Math.max(cells.size, 1);
  const fitting = ZOOMS.filter(({ area }) => area <= room).length - 1;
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

/** @param {MouseEvent} event */
function point(event) {
  const cell = event.target ? cellOf.get(event.target) : undefined;
  const tip = byId("tip");
  pointedBoxes.forEach((box) => box.classList.remove("pointed"));
  pointedBoxes = domainBoxes.get(cell?.domain?.index ?? -1) ?? [];
  pointedBoxes.forEach((box) => box.classList.add("pointed"));
  tip.hidden = !cell;
  if (!cell) return;
  const domain = cell.domain && make("div", "", `NVLink domain ${cell.domain.block}`);
  tip.replaceChildren(make("b", "", cell.name), make("div", "", cell.place), domain ?? "");
  const square = cell.element.getBoundingClientRect();
  const below = square.bottom + 8 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.min(square.left, innerWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${below ? square.bottom + 8 : square.top - 8 - tip.offsetHeight}px`;
}

map.addEventListener("mouseover", point);
map.addEventListener("mouseleave", point);
map.addEventListener("click", (event) => {
  const cell = event.target ? cellOf.get(event.target) : undefined;
  location.hash = cell ? String(new URLSearchParams({ node: cell.name })) : "";
});
