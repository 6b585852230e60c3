// What the page shows is in the address's fragment, so that every view has a link.

/** Of each list: more than most read without searching, and few enough to draw at once. */
const USUAL_LIMIT = 40;

/** @returns {Address} */
export function current() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** @param {Address} address */
export function href(address) {
  return `#${String(new URLSearchParams(address)).replace(/=(&|$)/g, "$1")}`;
}

/** @param {Address} address */
export function go(address) {
  location.hash = href(address);
}

/**
 * The same for a view however much of its lists it shows.
 * @param {Address} address
 */
export function identity(address) {
  return href(without(address, "limit"));
}

/**
 * @param {Address} address
 * @param {...string} keys
 * @returns {Address}
 */
export function without(address, ...keys) {
  return Object.fromEntries(Object.entries(address).filter(([key]) => !keys.includes(key)));
}

/** @param {Address} address */
export function limitOf(address, usual = USUAL_LIMIT) {
  const limit = Number(address.limit);
  return Number.isSafeInteger(limit) && limit > 0 ? limit : usual;
}

/**
 * A cable is known by the first of its ends that has a port.
 * @param {End[]} ends
 * @returns {Address | null}
 */
export function ofCable(ends) {
  const end = ends.find(({ port }) => port);
  return end ? { cable: end.device, port: end.port } : null;
}
