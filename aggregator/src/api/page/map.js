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

const ZOOMS = ["tiny", "small", "medium", "large"];
const map = byId("map");
/** @type {Map<string, Cell>} */
const cells = new Map();
/** @type {WeakMap<EventTarget, Cell>} */
const cellOf = new WeakMap();
/** @type {Map<number, HTMLElement[]>} The boxes of each NVLink domain, which can span leaves. */
const domainBoxes = new Map();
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
  const boxes = roots.map((root) => groupBox(root, []));
  map.replaceChildren(...(boxes.length ? boxes : [make("p", "empty", "No nodes are known yet.")]));
  zoom(0);
  [...Object.keys(marks), ...lit].forEach(paint);
}

/**
 * @param {Group} group
 * @param {string[]} above
 * @returns {HTMLElement}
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
  return make("section", kind, title, make("div", "parts", ...parts));
}

/**
 * @param {Run} run
 * @param {string} leaf
 * @param {string} place
 */
function runBox({ domain, nodes }, leaf, place) {
  const grid = make("div", "grid");
  // Nine columns show an NVL72 rack as two rows, and eight suit the powers of two.
  const columns = Math.max(nodes.length % 8 ? 9 : 8, Math.floor(Math.sqrt(nodes.length * 2)));
  grid.style.setProperty("--columns", String(Math.min(columns, nodes.length)));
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
  if (!domain) return make("div", "run", grid);
  const label = make("h3", "", domain.block === leaf ? "NVLink" : domain.block);
  const box = make("div", `run domain tint${domain.index % 4}`, grid, label);
  domainBoxes.set(domain.index, [...(domainBoxes.get(domain.index) ?? []), box]);
  return box;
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
 * Picks nodes out and fades the others. `null` shows all alike.
 * @param {string[] | null} names
 */
export function light(names) {
  const latest = new Set(names);
  const touched = [...lit, ...latest].filter((name) => lit.has(name) !== latest.has(name));
  lit = latest;
  touched.forEach(paint);
  map.classList.toggle("faded", names !== null);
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

/** @param {number} step Zero keeps the reader's choice, or else fits the cluster's size. */
export function zoom(step) {
  const fitting = [6000, 1500, 320].filter((most) => cells.size <= most).length;
  const level = Math.max(0, Math.min(ZOOMS.length - 1, (chosenZoom ?? fitting) + step));
  if (step) chosenZoom = level;
  map.dataset.zoom = ZOOMS[level];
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
