// Pointing at the map, with a mouse, a finger or the keyboard.

import { go } from "./address.js";
import { byId, make } from "./dom.js";
import { cells, domainBoxes, firstLit, markOf, zoom } from "./map.js";

const [map, tip] = [byId("map"), byId("tip")];
/** The node that the keyboard is at. A name outlasts a new drawing of the map. */
let cursor = "";
/** @type {HTMLElement[]} */
let pointed = [];

/** @param {EventTarget | null} target */
function cellAt(target) {
  return target instanceof HTMLElement ? cells.get(target.dataset.node ?? "") : undefined;
}

/** @param {Cell | undefined} cell */
function point(cell) {
  pointed.forEach((element) => element.removeAttribute("data-pointed"));
  pointed = cell ? [cell.element, ...(domainBoxes.get(cell.domain?.block ?? "") ?? [])] : [];
  pointed.forEach((element) => element.setAttribute("data-pointed", ""));
  tip.hidden = !cell;
  if (!cell) return;
  const state =
    markOf(cell.name)
      .replace(/under-\w+/, "fault above")
      .replace("silent", "agent silent") || "ok";
  const domain =
    cell.domain &&
    make("div", "", `NVLink domain ${cell.domain.block}`, cell.domain.split_from.length > 0 && ", of a split rack");
  tip.replaceChildren(make("b", "", cell.name), ` ${state}`, make("div", "", cell.path.join(" › ")), domain ?? "");
  const square = cell.element.getBoundingClientRect();
  const below = square.bottom + 8 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(square.left, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${below ? square.bottom + 8 : square.top - 8 - tip.offsetHeight}px`;
}

/** Shows the keyboard's place while it has the map, and nothing otherwise. */
function rest() {
  point(map.matches(":focus-visible") ? cells.get(cursor) : undefined);
}

/** @param {Cell | undefined} cell */
function moveTo(cell) {
  if (!cell) return;
  cursor = cell.name;
  cell.element.scrollIntoView({ block: "nearest" });
  point(cell);
}

/**
 * The nearest square above or below, preferring the same column.
 * @param {Cell} from
 * @param {1 | -1} way
 */
function vertical(from, way) {
  const own = from.element.getBoundingClientRect();
  let [best, least] = [from, Infinity];
  for (const cell of cells.values()) {
    const { top, left } = cell.element.getBoundingClientRect();
    const [ahead, aside] = [(top - own.top) * way, Math.abs(left - own.left)];
    if (ahead >= own.height && ahead + 3 * aside < least) [best, least] = [cell, ahead + 3 * aside];
  }
  return best;
}

/**
 * @param {string} key
 * @param {Cell} from
 * @returns {Cell | undefined} Undefined for a key that is no move.
 */
function destination(key, from) {
  const all = [...cells.values()];
  const at = all.indexOf(from);
  const [before, after] = [all.slice(0, at), all.slice(at + 1)];
  const elsewhere = (/** @type {Cell} */ cell) => cell.path !== from.path;
  const previous = before.filter(elsewhere).at(-1);
  /** @type {Record<string, () => Cell | undefined>} */
  const moves = {
    ArrowRight: () => after[0],
    ArrowLeft: () => before.at(-1),
    ArrowDown: () => vertical(from, 1),
    ArrowUp: () => vertical(from, -1),
    PageDown: () => after.find(elsewhere),
    PageUp: () => before.find((cell) => cell.path === previous?.path),
    Home: () => all[0],
    End: () => all.at(-1),
    f: () => [...after, ...before].find(({ name }) => /^(warning|critical)/.test(markOf(name))),
  };
  return Object.hasOwn(moves, key) ? (moves[key]?.() ?? from) : undefined;
}

map.addEventListener("keydown", (event) => {
  const from = cells.get(cursor) ?? cells.values().next().value;
  if (!from || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const to = destination(key, from);
  if (key === "Enter" || key === " ") go({ node: from.name });
  else if (key === "g") go({ group: from.path.at(-1) ?? "" });
  else if (key === "d" && from.domain) go({ domain: from.domain.block });
  else if (key === "+" || key === "-") zoom(key === "+" ? 1 : -1);
  else if (!to) return;
  event.preventDefault();
  moveTo(to ?? from);
});
map.addEventListener("focus", () => {
  if (map.matches(":focus-visible")) moveTo(firstLit() ?? cells.get(cursor) ?? cells.values().next().value);
});
map.addEventListener("blur", () => point(undefined));
// A finger never leaves, so a tooltip that followed it would stay.
map.addEventListener("pointerover", (event) => event.pointerType === "mouse" && point(cellAt(event.target)));
map.addEventListener("pointerleave", rest);
map.addEventListener("scroll", rest);
new MutationObserver(rest).observe(map, { childList: true });
map.addEventListener("click", ({ target }) => {
  if (!(target instanceof Element) || target.closest("a")) return;
  const cell = cellAt(target);
  cursor = cell?.name ?? cursor;
  point(undefined);
  // Where titles are too small to draw, a box's margin leads to it.
  const box = target.closest(".domain, #map section")?.querySelector(":scope > :is(h2, h3) > a");
  if (cell) go({ node: cell.name });
  else location.hash = box?.getAttribute("href") ?? "";
});
