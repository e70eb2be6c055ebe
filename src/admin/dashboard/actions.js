/** @file Replaying, quarantining or discarding a selection, with confirmation and progress. */

import * as api from "./api.js";
import {
  breakdown,
  button,
  byId,
  count,
  entries,
  explain,
  h,
  muted,
  notice,
  patch,
  total,
  typed,
} from "./dom.js";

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

const dialog = typed("action", HTMLDialogElement);
const progress = typed("progress", HTMLProgressElement);

/** @typedef {{action: string, filter: api.Filter, total: number, stop: AbortController, onDone: () => void}} Job */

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

/** @param {string} action @param {api.Filter} selection @param {() => void} onDone */
export async function ask(action, selection, onDone) {
  const { label, effect } = ACTIONS[action];
  const asked = { action, filter: selection, total: 0, stop: new AbortController(), onDone };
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
  confirmed.onDone();
}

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
