/** @file Builds what the page shows. Strings only ever become text nodes, never markup. */

/**
 * @typedef {Node | string | null | undefined | false} Child
 * @typedef {Record<string, string | number>} Attributes
 */

/** @param {Child[]} children */
const present = (children) => /** @type {(Node | string)[]} */ (children.filter(Boolean));

/** @template {Element} T @param {T} node @param {Attributes} attributes @param {Child[]} children */
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, String(value));
  node.append(...present(children));
  return node;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @template {HTMLElement} T @param {string} id @param {new () => T} type */
export function typed(id, type) {
  const node = document.getElementById(id);
  if (node instanceof type) return node;
  throw new Error(`the page has no ${type.name} #${id}`);
}

/** @param {string} id */
export const byId = (id) => typed(id, HTMLElement);

/**
 * Gives `parent` these children, changing only what differs, so that focus and selected text
 * survive each poll. Nodes are reused, so listen on `parent`, not on the children.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const wanted = present(children).map((child) =>
    child instanceof Node ? child : new Text(child),
  );
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  for (const [index, next] of wanted.entries()) {
    const old = parent.childNodes[index];
    if (!old) parent.append(next);
    else if (old.isEqualNode(next)) continue;
    else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName) {
      for (const name of old.getAttributeNames()) {
        if (!next.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of next.attributes) old.setAttribute(name, value);
      patch(old, ...next.childNodes);
    } else old.replaceWith(next);
  }
}

/**
 * Handles clicks on whatever has `data-KEY` inside `parent`.
 * @param {HTMLElement} parent @param {string} key @param {(value: string) => void} handle
 */
export function onClick(parent, key, handle) {
  parent.addEventListener("click", ({ target }) => {
    const node = target instanceof Element ? target.closest(`[data-${key}]`) : null;
    if (node) handle(node.getAttribute(`data-${key}`) ?? "");
  });
}

/** @param {string} kind @param {string} [text] */
export const badge = (kind, text = kind) => h("span", { class: `badge ${kind}` }, text);

/** @param {Child[]} children */
export const muted = (...children) => h("span", { class: "muted" }, ...children);

/** @param {"info" | "warning" | "critical"} kind @param {Child[]} children */
export const notice = (kind, ...children) => h("p", { class: `notice ${kind}` }, ...children);

/** @param {unknown} error */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @param {number} value */
export const count = (value) => value.toLocaleString("en");

/** @param {number} value */
export const entries = (value) => `${count(value)} ${value === 1 ? "entry" : "entries"}`;

const ROUNDED = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const rounded = (value) => ROUNDED.format(Math.round(value * 10) / 10);

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(value || 1) / 10));
  return `${+(value / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 120) return `${Math.max(0, Math.round(seconds))}s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)}h`;
  return `${Math.floor(seconds / 86_400)}d`;
}

let clockSkew = 0;

/** Ages are by the server's clock, which may differ from the browser's. @param {string} now */
export function setClock(now) {
  clockSkew = Date.parse(now) - Date.now();
}

/** @param {string} stamp */
export const age = (stamp) => span((Date.now() + clockSkew - Date.parse(stamp)) / 1000);

/** @param {string} stamp */
export const ago = (stamp) => h("time", { datetime: stamp, title: stamp }, `${age(stamp)} ago`);

/** @param {Record<string, number>} byState */
export function breakdown(byState) {
  return Object.entries(byState)
    .map(([state, total]) => `${count(total)} ${state}`)
    .join(" · ");
}

/** @param {string} id */
export const button = (id) => typed(id, HTMLButtonElement);

/** @param {Record<string, number>} byState @param {string[]} states */
export const total = (byState, states) =>
  states.reduce((sum, state) => sum + (byState[state] ?? 0), 0);
