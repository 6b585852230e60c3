// Updates elements in place, so that the focus, a selection and scroll positions outlast a refresh.

import { present } from "./dom.js";

/**
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, children) {
  const fresh = document.createDocumentFragment();
  fresh.append(...present(children));
  morphChildren(parent, fresh);
}

/** @param {Node} node */
function keyOf(node) {
  return `${node.nodeName} ${node instanceof Element ? (node.getAttribute("data-key") ?? "") : ""}`;
}

/**
 * Moving such a node would take the reader's focus or selection away.
 * @param {Node} node
 */
function isHeld(node) {
  const selection = getSelection();
  return node.contains(document.activeElement) || (!selection?.isCollapsed && !!selection?.containsNode(node, true));
}

/**
 * @param {Node} parent
 * @param {Node} fresh
 */
function morphChildren(parent, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const child of parent.childNodes) {
    const alike = unused.get(keyOf(child)) ?? [];
    unused.set(keyOf(child), alike);
    alike.push(child);
  }
  const wanted = [...fresh.childNodes].map((child) => {
    const old = unused.get(keyOf(child))?.shift();
    if (old) morph(old, child);
    return old ?? child;
  });
  [...unused.values()].flat().forEach((child) => child.remove());
  wanted.forEach((child, at) => {
    const place = () => (at ? (wanted[at - 1]?.nextSibling ?? null) : parent.firstChild);
    if (place() !== child && child.parentNode === parent && isHeld(child)) {
      // Those in its way are put back when their turn comes.
      while (place() !== child) place()?.remove();
    }
    if (place() !== child) parent.insertBefore(child, place());
  });
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old instanceof Text && fresh instanceof Text) return editText(old, fresh.data);
  if (!(old instanceof Element && fresh instanceof Element)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === null) old.removeAttribute(name);
    else if (value !== old.getAttribute(name)) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

/**
 * Replaces only what differs, so that a selected name survives a change of the figure beside it.
 * @param {Text} node
 * @param {string} text
 */
export function editText(node, text) {
  const old = node.data;
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;
  if (old !== text) node.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}
