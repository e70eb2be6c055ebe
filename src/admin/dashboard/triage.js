/** @file Triage: a filtered page of dead letters, and a selection. */

import { ask } from "./actions.js";
import * as api from "./api.js";
import {
  ago,
  badge,
  breakdown,
  button,
  byId,
  count,
  explain,
  h,
  muted,
  notice,
  onClick,
  patch,
  total,
  typed,
} from "./dom.js";
import { showEntry, shownEntry } from "./entry.js";

const PAGE_SIZE = 50;
const form = typed("filters", HTMLFormElement);
const fields = /** @type {(HTMLInputElement | HTMLSelectElement)[]} */ ([
  ...form.querySelectorAll("[name]"),
]);
const rows = byId("entries");
const selectPage = typed("select-page", HTMLInputElement);
const list = {
  /** @type {api.Filter} */
  filter: {},
  /** The cursor of each page up to this one. */
  cursors: [0],
  /** @type {number | null} */
  next: null,
  /** @type {api.Listed[]} */
  entries: [],
  /** How many open entries match, on all pages. */
  open: 0,
  /** @type {Set<string>} */
  selected: new Set(),
  everyMatch: false,
  loading: new AbortController(),
  /** When the page may next be refreshed unasked. A slow filter is run less often. */
  restUntil: Infinity,
};

// The list

/** @param {api.Listed} entry */
function row({
  id,
  state,
  upstream,
  method,
  target,
  status,
  category,
  gist,
  attempts,
  first_failed_at,
}) {
  const box = { type: "checkbox", "data-select": id, "aria-label": `Select ${method} ${target}` };
  return h(
    "tr",
    {},
    h("td", {}, api.OPEN_STATES.includes(state) && h("input", box)),
    h("td", {}, badge(state)),
    h("td", { title: upstream }, upstream),
    h(
      "td",
      {},
      h(
        "button",
        { class: "link request", "data-open": id, title: target },
        h("b", {}, method),
        ` ${target}`,
      ),
    ),
    h("td", { title: gist }, h("b", {}, `${status ?? category} `), muted(gist)),
    h("td", { class: "number" }, count(attempts)),
    h("td", { class: "number muted" }, ago(first_failed_at)),
  );
}

/** @param {api.Listed[]} page @param {number | null} next */
function drawPage(page, next) {
  const focused = document.activeElement?.getAttribute("data-open");
  // Nothing stays selected out of sight.
  const selected = new Set(page.map(({ id }) => id).filter((id) => list.selected.has(id)));
  Object.assign(list, { entries: page, next, selected });
  patch(rows, ...page.map(row));
  if (focused)
    [...rows.querySelectorAll("button")].find(({ dataset }) => dataset.open === focused)?.focus();
  byId("entry-table").hidden = byId("toolbar").hidden = page.length === 0;
  const first = (list.cursors.length - 1) * PAGE_SIZE;
  patch(
    byId("page"),
    page.length > 0 && `${count(first + 1)}–${count(first + page.length)}, oldest first`,
  );
  button("previous").disabled = list.cursors.length === 1;
  button("next").disabled = next === null;
  drawSelection();
}

function emptyState() {
  if (list.cursors.length > 1) return [h("strong", {}, "No more entries")];
  if (Object.keys(list.filter).length)
    return [h("strong", {}, "No entries match"), "Try fewer filters, or the state “all”."];
  return [
    h("strong", {}, "Nothing is waiting"),
    "Requests that Spillway cannot deliver will be kept here.",
  ];
}

async function load() {
  list.loading.abort();
  list.loading = new AbortController();
  list.restUntil = Infinity;
  const { signal } = list.loading;
  const started = performance.now();
  try {
    const cursor = { limit: `${PAGE_SIZE}`, after: `${list.cursors.at(-1)}` };
    const page = await api.list({ ...list.filter, ...cursor }, signal);
    drawPage(page.entries, page.next);
    patch(byId("list-state"), ...(page.entries.length ? [] : emptyState()));
    rows.ariaBusy = "false";
    const { by_state } = await api.stats(list.filter, signal);
    list.open = total(by_state, api.OPEN_STATES);
    patch(byId("matches"), breakdown(by_state));
    drawSelection();
  } catch (error) {
    if (signal.aborted) return;
    drawPage([], null);
    patch(byId("matches"));
    patch(
      byId("list-state"),
      notice("critical", `The entries could not be listed: ${explain(error)}`),
    );
  }
  list.restUntil = performance.now() + 20 * (performance.now() - started);
}

/** @param {number[]} cursors */
function turnTo(cursors) {
  Object.assign(list, { cursors, selected: new Set(), everyMatch: false, open: 0 });
  rows.ariaBusy = "true";
  drawSelection();
  if (!list.entries.length) patch(byId("list-state"), "Loading…");
  return load();
}

/** The filter lives in the address, so that a view can be shared and Back works. */
export function showTriage() {
  const query = new URLSearchParams(location.hash.slice(1));
  for (const field of fields) field.value = query.get(field.name) ?? "";
  list.filter = readFilter();
  if (fields.some((field) => field.value && field.closest(".extra")))
    byId("more-filters").ariaExpanded = "true";
  turnTo([0]);
}

/** Keeps the page current, but never moves rows under someone who is choosing among them. */
export function refreshTriage() {
  const isInUse =
    list.selected.size > 0 || rows.matches(":hover") || document.querySelector("dialog[open]");
  if (!isInUse && !document.hidden && performance.now() > list.restUntil) load();
}

function readFilter() {
  return Object.fromEntries(
    fields.map(({ name, value }) => [name, value.trim()]).filter(([, value]) => value),
  );
}

/** @param {api.Filter} filter */
function applyFilter(filter) {
  const query = `${new URLSearchParams(filter)}`;
  if (query !== location.hash.slice(1)) history.pushState(null, "", `#${query}`);
  showTriage();
}

// The selection

function drawSelection() {
  const boxes = [...rows.querySelectorAll("input")];
  for (const box of boxes) box.checked = list.selected.has(box.dataset.select ?? "");
  const { size } = list.selected;
  selectPage.checked = size > 0 && boxes.every((box) => box.checked);
  selectPage.indeterminate = size > 0 && !selectPage.checked;
  const chosen = list.everyMatch
    ? `All ${count(list.open)} open matches selected`
    : `${count(size)} selected`;
  patch(byId("selected"), size ? chosen : muted("None selected"));
  patch(byId("select-matches"), `Select all ${count(list.open)} that match`);
  byId("select-matches").hidden = list.everyMatch || list.open <= size;
  for (const action of byId("actions").querySelectorAll("button")) action.disabled = size === 0;
}

/** @param {string} id */
function toggle(id) {
  if (!list.selected.delete(id)) list.selected.add(id);
  list.everyMatch = false;
  drawSelection();
}

/** @param {"none" | "page" | "matches"} extent */
function select(extent) {
  const open = list.entries.filter(({ state }) => api.OPEN_STATES.includes(state));
  list.selected = new Set(extent === "none" ? [] : open.map(({ id }) => id));
  list.everyMatch = extent === "matches";
  drawSelection();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || !(target instanceof Element)) return;
  if (target.closest("dialog, select, input:not([type=checkbox])")) return;
  const all = [...rows.children];
  const at = all.findIndex((each) => each.contains(target));
  if (key === "/") byId("path-filter").focus();
  else if (key === "j" || key === "k")
    all[Math.max(0, at + (key === "j" ? 1 : -1))]?.querySelector("button")?.focus();
  else if (key === "x") all[at]?.querySelector("input")?.click();
  else return;
  event.preventDefault();
}

function showChanges() {
  turnTo([0]);
  const id = shownEntry();
  if (id) showEntry(id);
}

// Events

onClick(byId("actions"), "action", (action) =>
  ask(action, list.everyMatch ? list.filter : { ids: [...list.selected].join(",") }, showChanges),
);
onClick(byId("entry-actions"), "action", (action) => {
  const id = shownEntry();
  if (id) ask(action, { ids: id }, showChanges);
});
onClick(rows, "open", showEntry);
onClick(rows, "select", toggle);
selectPage.addEventListener("change", () => select(selectPage.checked ? "page" : "none"));
byId("select-matches").addEventListener("click", () => {
  select("matches");
  selectPage.focus();
});
byId("previous").addEventListener("click", () =>
  turnTo(list.cursors.slice(0, Math.max(1, list.cursors.length - 1))),
);
byId("next").addEventListener("click", () => {
  if (list.next !== null && list.next !== list.cursors.at(-1)) turnTo([...list.cursors, list.next]);
});

form.addEventListener("change", () => applyFilter(readFilter()));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  applyFilter(readFilter());
});
byId("clear-filters").addEventListener("click", () => applyFilter({}));
byId("more-filters").addEventListener("click", () => {
  byId("more-filters").ariaExpanded = `${byId("more-filters").ariaExpanded !== "true"}`;
});
window.addEventListener("hashchange", () => {
  showTriage();
  byId("triage").scrollIntoView({ block: "nearest" });
});
document.addEventListener("keydown", onKey);
