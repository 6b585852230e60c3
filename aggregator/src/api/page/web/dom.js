// Builds elements. Strings always become text, so nothing from the fabric is read as markup.

import { href } from "./address.js";

/** @param {Child[]} children */
export function present(children) {
  return children.filter((child) => typeof child === "string" || child instanceof Node);
}

/**
 * @param {string} tag
 * @param {string} classes
 * @param {...Child} children
 */
export function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  element.append(...present(children));
  return element;
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 */
export function set(element, attributes) {
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  return element;
}

/**
 * Names an element among its siblings, so that it stays the same one when others come and go.
 * @param {string} key
 * @param {HTMLElement} element
 */
export function keyed(key, element) {
  return set(element, { "data-key": key });
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * @param {Child} content
 * @param {Address | null} target With none, the content is only shown.
 * @param {string} classes
 */
export function link(content, target, classes = "") {
  if (!target) return make("span", classes, content);
  return keyed(href(target), set(make("a", classes, content), { href: href(target) }));
}

/**
 * Sets what is between backticks as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split(/`([^`]+)`/).map((piece, at) => (at % 2 ? make("code", "", piece) : piece));
}

/**
 * @param {Child[]} children
 * @param {string} between
 */
export function joined(children, between = " · ") {
  return present(children.filter(Boolean)).flatMap((child, at) => (at ? [between, child] : [child]));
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
  return `${number(count)} ${noun}${count === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
}
