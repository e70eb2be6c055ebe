/** @file Health at a glance: alerts, upstreams and the store. */

import { ALL, drawCharts, record, requestRate } from "./charts.js";
import {
  age,
  ago,
  badge,
  breakdown,
  byId,
  bytes,
  count,
  h,
  muted,
  notice,
  onClick,
  patch,
  rounded,
  span,
  typed,
} from "./dom.js";

/** @import {Alert, Stats, Status, Upstream} from "./api.js" */

const FEW_UPSTREAMS = 8;
const FEW_ALERTS = 3;
const LOW_BUDGET = 0.2;
const SEVERITIES = ["critical", "warning", "info"];

const search = typed("upstream-search", HTMLInputElement);
const view = { charted: ALL, allUpstreams: false, allAlerts: false };
/** @type {Status} */
let status;

/** @param {Alert} alert */
function alertCard({ rule, severity, upstream, summary, runbook, since, next, impact }) {
  const link = { href: runbook, target: "_blank", rel: "noreferrer" };
  const guide = /^https?:\/\//i.test(runbook)
    ? h("a", link, "Runbook")
    : muted(`Runbook: ${runbook}`);
  return h(
    "article",
    { class: `notice alert ${severity}` },
    badge(severity),
    h("strong", {}, summary),
    muted([rule, upstream, `for ${age(since)}`].filter(Boolean).join(" · ")),
    h(
      "div",
      {},
      next && h("span", {}, muted("Next: "), h("code", {}, next)),
      impact && h("span", {}, muted("Impact: "), impact),
      runbook && guide,
    ),
  );
}

function drawAlerts() {
  const { alerts, reload_error, ready, store } = status;
  const sorted = alerts.toSorted(
    (a, b) => SEVERITIES.indexOf(a.severity) - SEVERITIES.indexOf(b.severity),
  );
  const toggle = view.allAlerts ? "Show fewer alerts" : `Show all ${count(alerts.length)} alerts`;
  patch(
    byId("alerts"),
    !ready && notice("warning", "Spillway is shutting down."),
    store.refusing &&
      notice("critical", "The store is refusing entries: failed requests are not being kept."),
    reload_error &&
      notice("warning", "The configuration on disk is not in force: ", h("code", {}, reload_error)),
    ...(view.allAlerts ? sorted : sorted.slice(0, FEW_ALERTS)).map(alertCard),
    alerts.length > FEW_ALERTS && h("button", { class: "link", "data-toggle": "" }, toggle),
    alerts.length === 0 && h("p", { class: "notice good" }, "No alerts are firing."),
  );
  document.title = alerts.length ? `(${alerts.length}) Spillway` : "Spillway";
}

/** @param {Upstream} upstream */
const isBudgetLow = ({ budget_tokens, budget_burst }) => budget_tokens < budget_burst * LOW_BUDGET;

/** Higher is worse, and 0 is healthy. @param {Upstream} upstream */
function trouble(upstream) {
  if (upstream.breaker !== "closed") return 3;
  if (upstream.gate.held_seconds || upstream.gate.paced_per_second || isBudgetLow(upstream))
    return 2;
  return upstream.dead_letters.count ? 1 : 0;
}

/** @param {Upstream["gate"]} gate */
function gateBadge({ held_seconds, paced_per_second }) {
  if (held_seconds) return badge("warning", `held ${span(Math.ceil(held_seconds))}`);
  if (paced_per_second) return badge("info", `paced ${rounded(paced_per_second)}/s`);
  return muted("clear");
}

/** @param {Stats} backlog @param {string} upstream */
function backlogLink(backlog, upstream) {
  if (!backlog.count) return muted("none");
  const link = {
    href: `#${new URLSearchParams({ upstream })}`,
    title: breakdown(backlog.by_state),
  };
  return h(
    "span",
    {},
    h("a", link, `${count(backlog.count)} open`),
    backlog.oldest && muted(` · oldest ${age(backlog.oldest)}`),
  );
}

/** @param {Upstream} upstream */
function upstreamRow(upstream) {
  const { name, origin, breaker, gate, budget_tokens, budget_burst, last_failure } = upstream;
  const rate = requestRate(name);
  const chart = {
    class: "link name",
    "data-chart": name,
    "aria-pressed": `${view.charted === name}`,
    title: `Chart only ${name} (${origin})`,
  };
  const budget = {
    value: budget_tokens,
    max: budget_burst,
    class: isBudgetLow(upstream) ? "warning" : "good",
    "aria-label": "Retry budget",
  };
  return h(
    "tr",
    {},
    h("td", {}, h("button", chart, name)),
    h("td", {}, badge({ closed: "good", probing: "warning", open: "critical" }[breaker], breaker)),
    h("td", {}, gateBadge(gate), gate.waiting > 0 && ` ${count(gate.waiting)} waiting`),
    h(
      "td",
      {},
      h("progress", budget),
      count(Math.floor(budget_tokens)),
      muted(` / ${count(budget_burst)}`),
    ),
    h("td", { class: "number" }, rate === null ? "–" : rounded(rate)),
    h("td", {}, backlogLink(upstream.dead_letters, name)),
    last_failure
      ? h(
          "td",
          { title: last_failure.error },
          muted(ago(last_failure.at), " ·"),
          ` ${last_failure.error}`,
        )
      : h("td", {}, muted("none")),
  );
}

function drawUpstreams() {
  const { upstreams } = status;
  const wanted = search.value.trim().toLowerCase();
  const found = upstreams
    .filter(({ name }) => name.toLowerCase().includes(wanted))
    .sort((a, b) => trouble(b) - trouble(a));
  const rows = (view.allUpstreams ? found : found.slice(0, FEW_UPSTREAMS)).map(upstreamRow);
  const none = h("tr", {}, h("td", { colspan: 7 }, muted("No upstream has that name.")));
  patch(byId("upstreams"), ...rows, rows.length === 0 && none);
  const troubled = upstreams.filter((upstream) => trouble(upstream) > 1).length;
  patch(
    byId("upstreams-summary"),
    `${count(upstreams.length - troubled)} of ${count(upstreams.length)} flowing freely`,
  );
  patch(byId("upstream-names"), ...upstreams.map(({ name }) => h("option", { value: name })));
  search.hidden = upstreams.length <= FEW_UPSTREAMS && !wanted;
  byId("more-upstreams").hidden = found.length <= FEW_UPSTREAMS;
  patch(
    byId("more-upstreams"),
    view.allUpstreams ? `Show the worst ${FEW_UPSTREAMS}` : `Show all ${count(found.length)}`,
  );
}

function draw() {
  const { version, started_at, store } = status;
  const fill = { value: store.bytes, max: store.max_bytes, class: "info", "aria-label": "Store" };
  patch(byId("about"), `${version} · up ${age(started_at)}`);
  patch(
    byId("store"),
    h("progress", fill),
    `Store ${bytes(store.bytes)} of ${bytes(store.max_bytes)}`,
  );
  drawAlerts();
  drawCharts(view.charted);
  drawUpstreams();
}

/** @param {Status} latest */
export function showOverview(latest) {
  status = latest;
  record(status);
  if (!status.upstreams.some(({ name }) => name === view.charted)) view.charted = ALL;
  draw();
}

search.addEventListener("input", drawUpstreams);
byId("more-upstreams").addEventListener("click", () => {
  view.allUpstreams = !view.allUpstreams;
  drawUpstreams();
});
onClick(byId("alerts"), "toggle", () => {
  view.allAlerts = !view.allAlerts;
  drawAlerts();
});
onClick(byId("upstreams"), "chart", (name) => {
  view.charted = view.charted === name ? ALL : name;
  draw();
});
