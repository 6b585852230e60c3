// Asks the aggregator.

import * as login from "./login.js";

const DEADLINE_MS = 30_000;

export class Refused extends Error {
  /**
   * @param {number} code
   * @param {string} message
   */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

export class Unanswered extends Error {}

/**
 * The token travels in a header and never in a cookie, so no other site can borrow it.
 * @param {string} path
 * @param {{ signal?: AbortSignal, tag?: string }} options `tag` is that of the reply that the caller has.
 * @returns {Promise<{ body: any, tag: string }>} No body if the caller's is still good.
 */
export async function request(path, { signal, tag } = {}) {
  const headers = new Headers(tag ? { "If-None-Match": tag } : {});
  if (login.token()) headers.set("Authorization", `Bearer ${login.token()}`);
  const signals = [AbortSignal.timeout(DEADLINE_MS), ...(signal ? [signal] : [])];
  let reply, body;
  try {
    reply = await fetch(path, { headers, signal: AbortSignal.any(signals) });
    // A proxy in front of a stopped aggregator answers too, but not in JSON.
    body = reply.status === 304 ? null : await reply.json();
  } catch {
    throw new Unanswered("The aggregator does not answer.");
  }
  if (!reply.ok && reply.status !== 304) throw new Refused(reply.status, body?.error ?? `HTTP ${reply.status}`);
  return { body, tag: reply.headers.get("ETag") ?? "" };
}

/**
 * @param {AbortSignal} signal
 * @returns {Get}
 */
export function getter(signal) {
  return async (path, query = {}) => {
    const pairs = Object.entries(query).map(([key, value]) => [key, String(value)]);
    return (await request(`${path}?${new URLSearchParams(pairs)}`, { signal })).body;
  };
}

/**
 * As a sentence.
 * @param {unknown} error
 */
export function explain(error) {
  if (error instanceof Unanswered) return error.message;
  if (!(error instanceof Refused)) throw error;
  return `${error.message.charAt(0).toUpperCase()}${error.message.slice(1)}${/[.?]$/.test(error.message) ? "" : "."}`;
}
