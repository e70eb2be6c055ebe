/** @file Triage: a filtered page of dead letters, a selection, and acting on it. */

import * as api from "./api.js";
import {
  ago,
  badge,
  breakdown,
  byId,
  count,
  entries,
  explain,
  h,
  muted,
  notice,
  onClick,
  patch,
  typed,
} from "./dom.js";
import { showEntry, shownEntry } from "./entry.js";

const PAGE_SIZE = 50;
/** Entries discarded or quarantined by one call. Progress and Stop come between calls. */
const BATCH = 2000;
const PROGRESS_MS = 100;

/** @type {Record<string, {label: string, effect: string}>} */
const ACTIONS = {
  replay: {
    label: "Replay",
    effect: "Each is sent again, oldest first. It stops if the API is still down.",
  },
  quarantine: {
    label: "Quarantine",
    effect: "Each is set aside, and not sent until someone replays it.",
  },
  discard: {
    label: "Discard",
    effect: "Each is closed and will never be delivered. This cannot be undone.",
  },
};

const form = typed("filters", HTMLFormElement);
const fields = /** @type {(HTMLInputElement | HTMLSelectElement)[]} */ ([
  ...form.querySelectorAll("[name]"),
]);
const rows = byId("entries");
const selectPage = typed("select-page", HTMLInputElement);
const dialog = typed("action", HTMLDialogElement);
const progress = typed("progress", HTMLProgressElement);
/** @param {string} id */
const button = (id) => typed(id, HTMLButtonElement);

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

/** @param {Record<string, number>} byState @param {string[]} states */
const total = (byState, states) => states.reduce((sum, state) => sum + (byState[state] ?? 0), 0);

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

// Acting on it

/** @typedef {{action: string, filter: api.Filter, total: number, stop: AbortController}} Job */

/** @type {Job | undefined} */
let job;

/** @param {"counting" | "asking" | "running" | "done"} phase */
function setPhase(phase) {
  dialog.dataset.phase = phase;
  const isAsking = phase === "asking";
  byId("rate-field").hidden = !isAsking || job?.action !== "replay";
  byId("note-field").hidden = !isAsking || job?.action === "replay";
  byId("confirm").hidden = !isAsking;
  byId("stop").hidden = progress.hidden = phase !== "running";
  byId("dismiss").hidden = phase === "running";
  button("stop").disabled = false;
  patch(byId("dismiss"), phase === "done" ? "Close" : "Cancel");
  byId(phase === "running" ? "stop" : "dismiss").focus();
}

const isRunning = () => dialog.dataset.phase === "running";

/** @param {api.Filter} filter @param {Record<string, number>} byState */
async function replayWarnings(filter, byState) {
  const unknown = await api.stats({ ...filter, outcome: "unknown" });
  const mayBeUnknown = (filter.outcome ?? "unknown") === "unknown";
  const risky = mayBeUnknown ? total(unknown.by_state, ["review", "quarantined"]) : 0;
  const doubtful = total(byState, ["review", "quarantined"]) - risky;
  return [
    risky > 0 &&
      notice(
        "critical",
        h("strong", {}, `${entries(risky)} may already have been applied.`),
        " Check the API first: a replay could do the same thing twice.",
      ),
    doubtful > 0 &&
      notice(
        "warning",
        `${entries(doubtful)} had been rejected, set aside or overtaken by a newer write. A replay could fail again, or overwrite newer data.`,
      ),
  ];
}

/**
 * Counts what `selection` holds, and narrows it to that: entries that fail later, or move to a
 * state that was not counted, are left alone.
 * @param {string} action @param {api.Filter} selection
 */
async function plan(action, selection) {
  const counted = { ...selection, ...(!selection.ids && { until: (await api.status()).now }) };
  const all = await api.stats(counted);
  const eligible = api.OPEN_STATES.filter(
    (state) => action !== "quarantine" || state !== "quarantined",
  );
  const states = eligible.filter((state) => all.by_state[state]);
  const byState = Object.fromEntries(states.map((state) => [state, all.by_state[state]]));
  const filter = { ...counted, state: states.join(",") };
  const warnings =
    action === "replay" && states.length ? await replayWarnings(filter, byState) : [];
  return { filter, byState, warnings, size: total(byState, states) };
}

/** @param {string} action @param {api.Filter} selection */
async function ask(action, selection) {
  const { label, effect } = ACTIONS[action];
  const asked = { action, filter: selection, total: 0, stop: new AbortController() };
  job = asked;
  typed("action-form", HTMLFormElement).reset();
  patch(byId("action-title"), label);
  patch(byId("action-body"), muted("Counting…"));
  patch(byId("action-result"));
  dialog.showModal();
  setPhase("counting");
  try {
    const { filter, byState, warnings, size } = await plan(action, selection);
    if (job !== asked) return;
    if (size === 0) throw new Error(`The selection has nothing left to ${action}.`);
    Object.assign(asked, { filter, total: size });
    patch(byId("action-title"), `${label} ${entries(size)}?`);
    patch(
      byId("action-body"),
      h("p", {}, muted(breakdown(byState))),
      h("p", {}, effect),
      ...warnings,
    );
    patch(byId("confirm"), `${label} ${entries(size)}`);
    byId("confirm").className = action === "discard" || warnings[0] ? "danger" : "primary";
    setPhase("asking");
  } catch (error) {
    if (job !== asked) return;
    patch(byId("action-body"), notice("critical", explain(error)));
    setPhase("done");
  }
}

/** @param {Record<string, number>} tally @param {import("./dom.js").Child[]} more */
function report(tally, ...more) {
  progress.value = total(tally, Object.keys(tally));
  patch(byId("action-result"), h("p", { class: "tally" }, breakdown(tally)), ...more);
}

/** @param {string} verdict @param {Record<string, number>} because */
const reasons = (verdict, because) =>
  Object.entries(because).map(([why, times]) => h("li", {}, `${count(times)} ${verdict}: ${why}`));

/** @param {Job} job @returns {Promise<boolean>} Whether it ran to its end. */
async function replay({ filter, stop }) {
  const tally = { resolved: 0, failed: 0, skipped: 0 };
  let drawn = 0;
  for await (const event of api.replay(
    filter,
    typed("rate", HTMLInputElement).value.trim() || null,
  )) {
    if (event.event === "start") {
      const halt = () =>
        api
          .stopReplay(event.replay)
          .catch((error) =>
            patch(
              byId("action-body"),
              notice(
                "critical",
                `It could not be stopped: ${explain(error)}. Close this tab to stop it.`,
              ),
            ),
          );
      if (stop.signal.aborted) halt();
      stop.signal.addEventListener("abort", halt);
      progress.max = event.total || 1;
      report(tally);
    } else if (event.event === "entry") {
      tally[event.result] += 1;
      if (performance.now() - drawn < PROGRESS_MS) continue;
      drawn = performance.now();
      report(tally);
    } else {
      const { resolved, failed, skipped, remaining, stopped } = event;
      report(
        { resolved, failed, skipped },
        h(
          "ul",
          {},
          ...reasons("failed", event.failed_because),
          ...reasons("skipped", event.skipped_because),
        ),
        stopped && notice("warning", `It ended early: ${stopped}.`),
        remaining > 0 && h("p", {}, `${entries(remaining)} still open.`),
      );
      return !stopped;
    }
  }
  report(tally);
  throw new Error(
    "The connection was lost, which stops the replay. What was not sent is still open.",
  );
}

/** @param {Job} job @returns {Promise<boolean>} Whether it ran to its end. */
async function decide({ action, filter, stop }) {
  const note = typed("note", HTMLInputElement).value.trim() || null;
  let done = 0;
  while (!stop.signal.aborted) {
    // What is changed leaves the filter, so each call takes the next batch.
    const { changed, skipped } = await api.decide(action, { ...filter, limit: `${BATCH}` }, note);
    done += changed;
    const left = skipped > 0 && notice("warning", `Skipped ${entries(skipped)} being resent.`);
    report({ [action === "discard" ? "discarded" : "quarantined"]: done }, left);
    if (changed === 0 || changed + skipped < BATCH) return true;
  }
  return false;
}

/** @param {Job} confirmed */
async function run(confirmed) {
  const { label } = ACTIONS[confirmed.action];
  const question = byId("action-title").textContent;
  patch(byId("action-title"), `${label} under way`);
  patch(byId("action-result"));
  progress.max = confirmed.total;
  progress.removeAttribute("value");
  setPhase("running");
  try {
    const isWhole = await (confirmed.action === "replay" ? replay : decide)(confirmed);
    patch(byId("action-title"), `${label} ${isWhole ? "finished" : "stopped"}`);
  } catch (error) {
    byId("action-result").append(notice("critical", explain(error)));
    // Refused before it began, as for a mistyped rate: let that be put right.
    if (!progress.hasAttribute("value") && !confirmed.stop.signal.aborted) {
      patch(byId("action-title"), question);
      setPhase("asking");
      return;
    }
    patch(byId("action-title"), `${label} failed`);
  }
  patch(byId("action-body"));
  setPhase("done");
  turnTo([0]);
  const id = shownEntry();
  if (id) showEntry(id);
}

// Events

for (const place of ["actions", "entry-actions"]) {
  const buttons = Object.entries(ACTIONS).map(([action, { label }]) =>
    h(
      "button",
      { type: "button", "data-action": action, class: action === "replay" ? "primary" : "" },
      label,
    ),
  );
  patch(byId(place), ...buttons);
}
onClick(byId("actions"), "action", (action) =>
  ask(action, list.everyMatch ? list.filter : { ids: [...list.selected].join(",") }),
);
onClick(byId("entry-actions"), "action", (action) => {
  const id = shownEntry();
  if (id) ask(action, { ids: id });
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

byId("action-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (job && dialog.dataset.phase === "asking") run(job);
});
byId("dismiss").addEventListener("click", () => dialog.close());
byId("stop").addEventListener("click", () => {
  button("stop").disabled = true;
  job?.stop.abort();
});
// Escape must not hide work that is under way.
dialog.addEventListener("cancel", (event) => {
  if (isRunning()) event.preventDefault();
});
// A browser lets a second Escape through regardless.
dialog.addEventListener("close", () => {
  if (isRunning()) dialog.showModal();
});
window.addEventListener("beforeunload", (event) => {
  if (isRunning()) event.preventDefault();
});
