// Builds elements. Strings always become text, so nothing from the fabric is read as markup.

/**
 * @param {string} tag
 * @param {string} classes
 * @param {...(Node | string | null | false)} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...children.filter((child) => child !== null && child !== false));
  return element;
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/**
 * Replaces an element's content only if it differs, so that a selection survives an update.
 * @param {HTMLElement} parent
 * @param {(HTMLElement | null | false)[]} children
 */
export function show(parent, children) {
  const elements = children.filter((child) => child !== null && child !== false);
  const content = elements.map((element) => element.outerHTML).join("");
  if (shown.get(parent) !== content) parent.replaceChildren(...elements);
  shown.set(parent, content);
}

/**
 * @param {string} text
 * @param {Record<string, string>} target What the address's fragment becomes.
 * @param {string} classes
 */
export function link(text, target, classes = "") {
  const anchor = make("a", classes, text);
  anchor.setAttribute("href", `#${new URLSearchParams(target)}`);
  return anchor;
}

/**
 * Sets what is between backticks as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? make("code", "", piece) : piece));
}

/** @param {number} count */
export function number(count) {
  return count.toLocaleString("en");
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/**
 * By the server's clock, which the browser's need not match.
 * @param {string} time
 * @param {Status} status
 */
export function ago(time, status) {
  const minutes = Math.floor((Date.parse(status.now) - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 2880 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}
