// The token, and the form that asks for it.

import { byId } from "./dom.js";

const field = /** @type {HTMLInputElement} */ (byId("token"));

/**
 * A token is one word of ASCII, so what a chat or a mail program has put around it or in it can go.
 * @param {string} pasted
 */
function cleaned(pasted) {
  const plain = pasted.replace(/[\p{Pi}\p{Pf}\p{Cf}„‚]/gu, "").trim();
  const unquoted = plain.replace(/^(["'`])(.*)\1$/s, "$2").trim();
  return unquoted.replace(/^(authorization:\s*)?bearer\s/i, "").replace(/\s/g, "");
}

/**
 * The first character that no token has, and that no header could carry.
 * @param {string} text
 */
function stranger(text) {
  return /[^!-~]/u.exec(text)?.[0];
}

export function token() {
  const kept = sessionStorage.getItem("token") ?? "";
  return stranger(kept) ? "" : kept;
}

/** @param {boolean} needed */
export function ask(needed) {
  const form = byId("login");
  if (form.hidden !== needed) return;
  form.hidden = !needed;
  field.value = "";
  if (needed) field.focus();
}

/** @param {() => void} retry */
export function onToken(retry) {
  byId("login").addEventListener("submit", (event) => {
    event.preventDefault();
    const word = cleaned(field.value);
    const odd = stranger(word);
    byId("token-fault").textContent = odd ? `No token has the character ${odd}. Copy it from the file again.` : "";
    field.select();
    if (odd) return;
    sessionStorage.setItem("token", word);
    retry();
  });
}
