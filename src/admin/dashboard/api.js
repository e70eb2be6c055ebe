/** @file The admin API: its shapes, its token and its calls. */

/**
 * @typedef {Record<string, string>} Filter As in a query: `ids` and `state` are lists with commas.
 * @typedef {{count: number, oldest?: string | null, by_state: Record<string, number>}} Stats
 *
 * @typedef {object} Upstream
 * @property {string} name
 * @property {string} origin
 * @property {"closed" | "open" | "probing"} breaker
 * @property {{waiting: number, held_seconds: number | null, paced_per_second: number | null}} gate
 * @property {number} budget_tokens
 * @property {number} budget_burst
 * @property {number} requests
 * @property {number} retries
 * @property {number} give_ups
 * @property {number} seconds
 * @property {{at: string, error: string} | null} last_failure
 * @property {Stats} dead_letters
 *
 * @typedef {object} Alert
 * @property {string} rule
 * @property {"info" | "warning" | "critical"} severity
 * @property {string | null} upstream
 * @property {string} summary
 * @property {string} runbook
 * @property {string} since
 * @property {string} next
 * @property {string | null} impact
 *
 * @typedef {object} Status
 * @property {string} version
 * @property {string} now
 * @property {string} started_at
 * @property {boolean} ready
 * @property {string | null} reload_error
 * @property {Alert[]} alerts
 * @property {{open: number, bytes: number, max_bytes: number, refusing: boolean}} store
 * @property {Upstream[]} upstreams
 *
 * @typedef {object} Entry
 * @property {string} id
 * @property {string} state
 * @property {string} upstream
 * @property {string} method
 * @property {string} target
 * @property {number | null} status
 * @property {string} error
 * @property {string} category
 * @property {string} reason
 * @property {string} outcome
 * @property {number} attempts
 * @property {number} occurrences
 * @property {string} first_failed_at
 * @property {string} last_failed_at
 * @property {string | null} next_attempt_at
 * @property {string | null} pipeline
 * @property {string | null} run_id
 * @property {string | null} stage
 * @property {string | null} partition
 *
 * @typedef {Entry & {gist: string}} Listed
 * @typedef {{body: string, body_base64: boolean, body_truncated: boolean}} Body
 * @typedef {Body & {headers: [string, string][]}} Message
 *
 * @typedef {object} Attempt
 * @property {string} at
 * @property {number} duration_ms
 * @property {number | null} status
 * @property {string | null} error
 * @property {string | null} outcome
 *
 * @typedef {object} Details
 * @property {string} url
 * @property {string | null} order_key
 * @property {Body | null} original
 * @property {Attempt[]} history
 * @property {(Message & {status: number}) | null} response
 * @property {{at: string, state: string, note: string}[]} changes
 *
 * @typedef {Entry & Message & Details} View
 *
 * @typedef {object} Summary
 * @property {number} remaining
 * @property {Record<string, number>} failed_because
 * @property {Record<string, number>} skipped_because
 * @property {string | null} stopped
 *
 * @typedef {"resolved" | "failed" | "skipped"} Verdict
 * @typedef {{event: "start", replay: string, total: number}
 *   | {event: "entry", result: Verdict}
 *   | ({event: "summary"} & Summary & Record<Verdict, number>)} ReplayEvent
 */

export const OPEN_STATES = ["scheduled", "pending", "review", "quarantined"];
const TOKEN_KEY = "spillway-token";
const STATUS_TIMEOUT_MS = 10_000;

export class Unauthorized extends Error {}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  /** @param {string} value */
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** @param {string} path @param {RequestInit} [options] */
async function call(path, options) {
  const headers = new Headers({ "Content-Type": "application/json" });
  const secret = token.get();
  // A header is bytes, and the server compares them with the token's UTF-8.
  if (secret) {
    headers.set(
      "Authorization",
      `Bearer ${String.fromCharCode(...new TextEncoder().encode(secret))}`,
    );
  }
  const response = await fetch(`api/${path}`, { ...options, headers, cache: "no-store" }).catch(
    () => {
      throw new Error("Spillway is not answering");
    },
  );
  if (response.ok) return response;
  const refusal = await response.json().catch(() => null);
  const message = refusal?.error?.message ?? `Spillway answered ${response.status}`;
  throw response.status === 401 ? new Unauthorized(message) : new Error(message);
}

/** @param {string} path @param {Filter} query @param {AbortSignal} [signal] */
async function get(path, query, signal) {
  return (await call(`${path}?${new URLSearchParams(query)}`, { signal })).json();
}

/** @param {string} action @param {Filter} filter @param {object} options */
function post(action, { ids, status, limit, ...rest }, options) {
  const filter = {
    ...rest,
    ids: ids?.split(","),
    status: status && +status,
    limit: limit && +limit,
  };
  return call(`dead-letters/${action}`, {
    method: "POST",
    body: JSON.stringify({ filter, ...options }),
  });
}

/** @returns {Promise<Status>} */
export const status = () => get("status", {}, AbortSignal.timeout(STATUS_TIMEOUT_MS));

/**
 * @param {Filter} filter @param {AbortSignal} signal
 * @returns {Promise<{entries: Listed[], next: number | null}>}
 */
export const list = (filter, signal) => get("dead-letters", filter, signal);

/** @param {Filter} filter @param {AbortSignal} [signal] @returns {Promise<Stats>} */
export const stats = (filter, signal) => get("dead-letters/stats", filter, signal);

/** @param {string} id @param {AbortSignal} signal @returns {Promise<View>} */
export const show = (id, signal) => get(`dead-letters/${encodeURIComponent(id)}`, {}, signal);

/**
 * @param {string} decision @param {Filter} filter @param {string | null} note
 * @returns {Promise<{changed: number, skipped: number}>}
 */
export async function decide(decision, filter, note) {
  return (await post(decision, filter, { note })).json();
}

/** @param {Filter} filter @param {string | null} rate @returns {AsyncGenerator<ReplayEvent>} */
export async function* replay(filter, rate) {
  const { body } = await post("replay", filter, { rate });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (;;) {
    // A stream that breaks just ends: the caller sees that it had no summary.
    const piece = await reader?.read().catch(() => null);
    if (!piece || piece.done) return;
    const lines = (partial + piece.value).split("\n");
    partial = lines.pop() ?? "";
    for (const line of lines) yield JSON.parse(line);
  }
}

/** @param {string} id */
export const stopReplay = (id) => call(`replays/${id}`, { method: "DELETE" });
