// Ages by the aggregator's clock, which the browser's need not match. They go on while it is down.

import { make, set } from "./dom.js";
import { editText } from "./morph.js";

/** What to add to the browser's time. */
let offset = 0;

/** @param {string} time The aggregator's, just now. */
export function adjust(time) {
  offset = Date.parse(time) - Date.now();
}

export function now() {
  return Date.now() + offset;
}

/** @param {number} milliseconds */
export function span(milliseconds) {
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 1) return `${Math.floor(milliseconds / 1000)} s`;
  if (minutes < 120) return `${minutes} min`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h` : `${Math.floor(minutes / 1440)} days`;
}

/** @param {string} time */
function words(time) {
  const age = now() - Date.parse(time);
  if (Math.abs(age) < 60_000) return age < -5000 ? "within a minute" : "just now";
  return age > 0 ? `${span(age)} ago` : `in ${span(-age)}`;
}

/** @param {string} time */
export function ago(time) {
  return set(make("time", "", words(time)), { datetime: time, title: new Date(time).toLocaleString() });
}

export function tick() {
  for (const { firstChild, dateTime } of document.querySelectorAll("time")) {
    if (firstChild instanceof Text) editText(firstChild, words(dateTime));
  }
}
