// Keeps the page in step with the aggregator, and with the address and the search box.

import * as address from "./address.js";
import { explain, Refused, request } from "./api.js";
import * as clock from "./clock.js";
import "./cursor.js";
import { byId } from "./dom.js";
import * as header from "./header.js";
import * as login from "./login.js";
import * as map from "./map.js";
import * as panel from "./panel.js";

const POLL_MS = 2000;
/** The status is cheap, so an aggregator that takes longer is stuck. */
const STATUS_DEADLINE_MS = 8000;
/** A pause in typing. */
const PAUSE_MS = 120;

const searchBox = /** @type {HTMLInputElement} */ (byId("search"));
/** @type {Status | null} */
let status = null;
/** What the map was last fetched for. */
const drawn = { version: "", tag: "" };
let polling = false;
let again = false;
let typing = 0;

async function update() {
  const signal = AbortSignal.timeout(STATUS_DEADLINE_MS);
  const latest = /** @type {Status} */ ((await request("api/v1/status", { signal })).body);
  clock.adjust(latest.now);
  const [version, before] = [`${latest.standby?.leader} ${latest.started_at} ${latest.generation}`, drawn.version];
  if (version !== before) {
    const [layout, marks] = await Promise.all([request("page/layout", { tag: drawn.tag }), request("page/marks")]);
    if (layout.body) map.draw(layout.body);
    map.mark(marks.body);
    Object.assign(drawn, { version, tag: layout.tag });
  }
  status = latest;
  // The history is stored just after a change shows, so each change is fetched twice. Plots move by the minute.
  panel.refresh(latest, `${before} ${version} ${latest.now.slice(0, 16)}`);
}

/** One at a time, so that a slow reply never overwrites a newer one. */
async function poll() {
  again = polling;
  if (polling) return;
  polling = true;
  try {
    await update();
    header.update(status, null);
    login.ask(false);
  } catch (error) {
    // 403 is for a host name that the aggregator does not know, and a token settles that too.
    login.ask(error instanceof Refused && [401, 403].includes(error.code));
    header.update(status, explain(error));
  } finally {
    polling = false;
  }
  if (again) void poll();
}

function followAddress() {
  clearTimeout(typing);
  const text = address.current().search ?? "";
  if (searchBox.value.trim() !== text) searchBox.value = text;
  void panel.open();
}

/** A search takes one step of the browser's history, however many keys it took. */
function putSearchInAddress() {
  clearTimeout(typing);
  const search = searchBox.value.trim();
  const target = address.href(search ? { search } : {});
  if ("search" in address.current()) history.replaceState(null, "", target);
  else if (search) history.pushState(null, "", target);
}

/** Waits for the answer to what is typed now, and not to what was typed before. */
async function openBestResult() {
  putSearchInAddress();
  const page = await panel.open();
  if (page?.best) {
    // A view never takes the focus from the search box, where the reader may be about to type.
    searchBox.blur();
    address.go(page.best);
  } else if (page) {
    panel.focusFirstLink();
  }
}

searchBox.addEventListener("input", () => {
  putSearchInAddress();
  panel.abandon();
  typing = setTimeout(() => void panel.open({ typing: true }), PAUSE_MS);
});
searchBox.addEventListener("keydown", ({ key, isComposing }) => {
  if (isComposing || !searchBox.value.trim()) return;
  if (key === "Enter") void openBestResult();
  if (key === "ArrowDown") panel.focusFirstLink();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && !(event.target instanceof HTMLInputElement)) {
    event.preventDefault();
    searchBox.focus();
    searchBox.select();
  } else if (event.key === "Escape") {
    address.go({});
  }
});
byId("smaller").addEventListener("click", () => map.zoom(-1));
byId("larger").addEventListener("click", () => map.zoom(1));
addEventListener("resize", () => map.zoom(0));
addEventListener("hashchange", followAddress);
document.addEventListener("visibilitychange", () => void poll());
login.onToken(() => void poll());
setInterval(() => {
  clock.tick();
  if (!document.hidden) void poll();
}, POLL_MS);
followAddress();
void poll();
