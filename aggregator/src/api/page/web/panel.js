// The panel beside the map: it loads the view that the address names, and keeps the reader's place.

import * as address from "./address.js";
import { explain, getter, Refused } from "./api.js";
import { byId, link, prose, set } from "./dom.js";
import * as map from "./map.js";
import { show } from "./morph.js";
import { TABS, viewOf } from "./views.js";
import { note, title } from "./widgets.js";

/** The last view stays this long while the next loads, so that a quick answer causes no flicker. */
const LINGER_MS = 150;
/** A view that took long to load rests this many times as long, so that open tabs cannot load the aggregator. */
const REST = 5;

const panel = byId("panel");
/** @type {Status | null} */
let status = null;
let version = "";
/** @type {AbortController | null} */
let loading = null;
/** `place` is where its scroll position is kept. A `version` of null is a view that did not load. */
let shown = { identity: "?", place: "", version: /** @type {string | null} */ (null) };
let restedAt = 0;
/** @type {Map<string, { top: number, left: string | null | undefined }>} With the link by which the reader left. */
const places = new Map();

/**
 * A list is found as it was left, however the reader returns. Any other view is only by going back.
 * @param {View} view
 * @param {string} identity
 */
function placeOf(view, identity) {
  if (!history.state) history.replaceState(Math.random(), "");
  return view.tab || view.searches ? identity : `${history.state} ${identity}`;
}

/**
 * @param {View} view
 * @param {string} identity
 * @param {Page} page
 * @param {string | null} loadedFor
 */
function display(view, identity, page, loadedFor) {
  const arriving = shown.identity !== identity || (shown.version === null && loadedFor !== null);
  const place = placeOf(view, identity);
  if (arriving) {
    const focus = document.activeElement;
    const left = panel.contains(focus) ? focus?.getAttribute("href") : null;
    if (shown.version !== null) places.set(shown.place, { top: panel.scrollTop, left });
    const follows = shown.identity !== "?" && !focus?.closest("#search, #map, #tabs, #login");
    panel.replaceChildren();
    show(panel, page.content);
    const last = loadedFor === null ? undefined : places.get(place);
    panel.scrollTop = last?.top ?? 0;
    const back = [...panel.querySelectorAll("a")].find((it) => it.getAttribute("href") === last?.left);
    if (follows) (back ?? panel.querySelector("h2"))?.focus({ preventScroll: true });
  } else {
    show(panel, page.content);
  }
  set(panel, { "aria-busy": "false" });
  map.light(page.nodes ?? null);
  if (arriving) map.reveal();
  shown = { identity, place, version: loadedFor };
}

/** Drops an answer that is under way, since the address has changed. */
export function abandon() {
  loading?.abort();
  loading = null;
  delete panel.dataset.settled;
}

/**
 * Shows what the address names.
 * @param {{ typing?: boolean }} options While the reader types, the last results stay until the next come.
 * @returns {Promise<Page | null>} Null if it failed, or the reader has gone on.
 */
export async function open({ typing = false } = {}) {
  abandon();
  const [wanted, hash] = [address.current(), location.hash];
  const [view, identity, loadedFor, started] = [viewOf(wanted), address.identity(wanted), version, performance.now()];
  const tabs = TABS.map(([name, target]) => set(link(name, target), { "aria-current": String(name === view.tab) }));
  show(byId("tabs"), tabs);
  if (!status) return null;
  /** @type {(text: string, settled?: boolean) => void} */
  const say = (text, settled) => {
    const content = [title(view.kind, view.name), note(...prose(text))];
    display(
      view,
      identity,
      { content, nodes: !settled && wanted.node ? [wanted.node] : null },
      settled ? loadedFor : null,
    );
  };
  const own = (loading = new AbortController());
  const isNew = shown.identity !== identity;
  set(panel, { "aria-busy": String(isNew) });
  const linger = setTimeout(() => isNew && !typing && loading === own && say("Loading…"), LINGER_MS);
  try {
    const page = await view.load({ get: getter(own.signal), address: wanted, name: view.name, status });
    if (loading !== own) return null;
    display(view, identity, page, loadedFor);
    return page;
  } catch (error) {
    if (loading !== own) return null;
    const isAnswer = error instanceof Refused && [400, 404, 409].includes(error.code);
    if (isAnswer) say(explain(error), true);
    else if (isNew) say(`${explain(error)} This is shown as soon as it can be.`);
    return null;
  } finally {
    clearTimeout(linger);
    if (loading === own) {
      [loading, restedAt] = [null, performance.now() + REST * Math.min(performance.now() - started, 3000)];
      // Tests wait for this. The address changes before the panel hears of it, so "not busy" says too little.
      panel.dataset.settled = hash;
    }
  }
}

/**
 * @param {Status} latest
 * @param {string} latestVersion It changes whenever a view may have.
 */
export function refresh(latest, latestVersion) {
  [status, version] = [latest, latestVersion];
  const isDue = shown.version === null || (shown.version !== version && performance.now() >= restedAt);
  if (isDue && !loading) void open();
}

export function focusFirstLink() {
  panel.querySelector("a")?.focus();
}

// Up and down go through a list's links, as they do from the search box.
panel.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const links = [...panel.querySelectorAll(".hits a")];
  const at = links.indexOf(/** @type {Element} */ (event.target));
  const next = step && at >= 0 && (links[at + step] ?? (step < 0 && byId("search")));
  if (!(next instanceof HTMLElement)) return;
  event.preventDefault();
  next.focus();
});
