// A cable's error rate, as bars on a logarithmic scale: rates span many powers of ten.

import { now } from "./clock.js";
import { counted, make, set } from "./dom.js";

const HOUR_MS = 3_600_000;
/** The drawing's own units. It is stretched to fit. */
const [WIDTH, HEIGHT] = [288, 60];

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(Node | string)} children
 */
function svg(tag, attributes, ...children) {
  const element = set(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  element.append(...children);
  return element;
}

/** @param {number} rate */
function figure(rate) {
  return rate.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 2 });
}

/** @param {Link} link */
function bars({ history }) {
  // It moves by the minute, so that most refreshes leave it alone.
  const end = Math.ceil(now() / 60_000) * 60_000;
  const hours = history.every(({ start }) => Date.parse(start) >= end - 2 * HOUR_MS) ? 2 : 24;
  const x = (/** @type {number} */ time) => Math.max(0, WIDTH * (1 - (end - time) / (hours * HOUR_MS)));
  const steps = history.map(({ start, seconds, tally }) => {
    const from = Date.parse(start);
    const to = Math.max(Math.min(from + seconds * 1000, end), from + 60_000);
    return { from, to, drops: tally.drops, rate: tally.errors / ((to - from) / 60_000) };
  });
  const peak = Math.max(0, ...steps.map(({ rate }) => rate));
  const top = 10 ** Math.max(1, Math.ceil(Math.log10(peak)));
  const shapes = steps.flatMap(({ from, to, rate, drops }) => {
    const width = Math.max(2, x(to) - x(from) - 1);
    const left = Math.min(x(from), WIDTH - width);
    const height = Math.max(2, ((HEIGHT - 6) * Math.log1p(rate)) / Math.log1p(top));
    const time = new Date(from).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit" });
    const tip = (/** @type {string} */ text) => svg("title", {}, `${time}: ${text}`);
    return [
      ...(rate
        ? [
            svg(
              "rect",
              { class: "errors", x: left, y: HEIGHT - height, width, height },
              tip(`${figure(rate)} errors a minute`),
            ),
          ]
        : []),
      ...(drops
        ? [svg("rect", { class: "drops", x: left, y: 0, width, height: 5 }, tip(`down ${counted(drops, "time")}`))]
        : []),
    ];
  });
  const label = `Up to ${figure(peak)} errors a minute in the last ${hours} hours`;
  const attributes = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": label,
  };
  return { drawing: svg("svg", attributes, ...shapes), hours, peak };
}

/** @param {Tally} tally */
function sum({ errors, drops }) {
  return [counted(errors, "error"), drops && `down ${counted(drops, "time")}`].filter(Boolean).join(", ");
}

/** @param {Link} link */
export function plot(link) {
  const { drawing, hours, peak } = bars(link);
  const scale = peak ? `Errors a minute, up to ${figure(peak)} (logarithmic)` : "No errors";
  return make(
    "figure",
    `plot ${link.faulty ? "warning" : "info"}`,
    make("figcaption", "", scale, link.last_day.drops > 0 && make("span", "dropped", "link went down")),
    drawing,
    make(
      "p",
      "axis",
      make("span", "", `${hours} h ago`),
      make("span", "", `${hours / 2} h ago`),
      make("span", "", "now"),
    ),
    make("p", "", `Last hour: ${sum(link.last_hour)}. Last day: ${sum(link.last_day)}.`),
    make("p", "", `Each bar is an average over five minutes${hours > 2 ? ", or an hour if it is older" : ""}.`),
  );
}

/**
 * For a row of a list.
 * @param {Link} link
 */
export function sparkline(link) {
  const text = make("span", "", `${sum(link.last_day)} in the last day`);
  return make("div", `plot spark ${link.faulty ? "warning" : "info"}`, bars(link).drawing, text);
}
