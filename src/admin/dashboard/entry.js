/** @file One entry in full: its facts, attempts, masked request, response and changes. */

import * as api from "./api.js";
import { ago, badge, byId, count, explain, h, muted, notice, patch, typed } from "./dom.js";

/** @import {Child} from "./dom.js" */

/** More text than this makes the page slow to lay out. */
const SHOWN_CHARACTERS = 100_000;
const DEEPEST_INDENT = 20;

/** @type {Record<string, string>} */
const MEANINGS = {
  scheduled: "Spillway will redeliver it. There is nothing to do.",
  pending: "It is safe to resend, and waits for a replay.",
  review: "It needs a decision: check the API, then replay or discard it.",
  quarantined: "It was set aside, and is sent only if you replay it.",
};

const dialog = typed("entry", HTMLDialogElement);
let loading = new AbortController();

/** Indents JSON token by token: parsing it would round large numbers. @param {string} text */
function indent(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") {
      depth += 1;
      return token + newline();
    }
    if (token === "}" || token === "]") {
      depth -= 1;
      return newline() + token;
    }
    if (token === ",") return token + newline();
    return token === ":" ? ": " : token.trim();
  });
}

/** @param {api.Body} text */
function bodyOf({ body, body_base64, body_truncated }) {
  const isCut = body_truncated || body.length > SHOWN_CHARACTERS;
  return [
    body_base64 && h("p", {}, muted("The body is not text, so it is shown in base64.")),
    body && h("pre", { tabindex: 0 }, isCut ? body.slice(0, SHOWN_CHARACTERS) : indent(body)),
    isCut && h("p", {}, muted("This is not the whole body.")),
    !body && !isCut && h("p", {}, muted("No body.")),
  ];
}

/** Leaves out those with no value. @param {[string, Child][]} pairs @param {string} kind */
function definitions(pairs, kind) {
  const given = pairs.filter(([, value]) => value !== null);
  return h(
    "dl",
    { class: kind },
    ...given.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/** @param {string[]} titles @param {Child[][]} rows */
function table(titles, rows) {
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, ...titles.map((title) => h("th", {}, title)))),
    h("tbody", {}, ...rows.map((cells) => h("tr", {}, ...cells.map((cell) => h("td", {}, cell))))),
  );
}

/** @param {string} title @param {Child[]} children */
const section = (title, ...children) =>
  h("section", { "aria-label": title }, h("h3", {}, title), ...children);

/** @param {string} stamp */
const time = (stamp) => h("time", { datetime: stamp }, stamp.replace("T", " ").replace("Z", ""));

/** @param {api.View} entry */
function facts(entry) {
  return definitions(
    [
      ["Id", h("code", {}, entry.id)],
      ["Upstream", `${entry.upstream} · ${entry.url}`],
      ["Error", entry.error],
      ["Category", entry.category],
      ["Reason", entry.reason],
      ["Outcome", entry.outcome],
      ["First failed", ago(entry.first_failed_at)],
      ["Last failed", ago(entry.last_failed_at)],
      ["Occurrences", entry.occurrences > 1 ? count(entry.occurrences) : null],
      ["Next attempt", entry.next_attempt_at],
      ["Pipeline", entry.pipeline],
      ["Run id", entry.run_id],
      ["Stage", entry.stage],
      ["Partition", entry.partition],
      ["Order key", entry.order_key],
    ],
    "facts",
  );
}

/** @param {api.View} entry */
function describe(entry) {
  const { state, response, original } = entry;
  const attempts = entry.history.map(({ at, duration_ms, status, error, outcome }) => [
    time(at),
    [status, error].filter(Boolean).join(" "),
    outcome ?? "success",
    `${count(duration_ms)} ms`,
  ]);
  const changes = entry.changes.map((change) => [
    time(change.at),
    badge(change.state),
    change.note,
  ]);
  const isRisky = entry.outcome === "unknown" && ["review", "quarantined"].includes(state);
  return [
    h("p", { class: "request" }, h("b", {}, entry.method), ` ${entry.target}`),
    h("p", {}, badge(state), " ", muted(MEANINGS[state])),
    isRisky && notice("warning", "The API may already have applied this request."),
    facts(entry),
    section(
      "Attempts",
      attempts.length
        ? table(["Time (UTC)", "Result", "Outcome", "Took"], attempts)
        : muted("It was never sent."),
    ),
    section(
      "Request, with secrets masked",
      definitions(entry.headers, "headers"),
      ...bodyOf(entry),
    ),
    original && section("Body before it was fixed", ...bodyOf(original)),
    response
      ? section(
          `Last response: ${response.status}`,
          definitions(response.headers, "headers"),
          ...bodyOf(response),
        )
      : section("Last response", muted("None came.")),
    section(
      "Changes",
      changes.length ? table(["Time (UTC)", "State", "Note"], changes) : muted("None."),
    ),
  ];
}

/** @param {string} id */
export async function showEntry(id) {
  loading.abort();
  loading = new AbortController();
  const { signal } = loading;
  const body = byId("entry-body");
  patch(body, h("p", { class: "empty" }, "Loading…"));
  byId("entry-actions").hidden = true;
  dialog.dataset.id = id;
  if (!dialog.open) dialog.showModal();
  try {
    const entry = await api.show(id, signal);
    patch(body, ...describe(entry));
    byId("entry-actions").hidden = !api.OPEN_STATES.includes(entry.state);
  } catch (error) {
    if (!signal.aborted) patch(body, notice("critical", explain(error)));
  }
}

/** The id of the entry on show, if there is one. */
export const shownEntry = () => (dialog.open ? dialog.dataset.id : undefined);
