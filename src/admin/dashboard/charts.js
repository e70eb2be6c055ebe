/** @file Live charts, from the differences between polls of each upstream's counters. */

import { byId, h, muted, patch, rounded, span, svg } from "./dom.js";

/**
 * @import {Status} from "./api.js"
 * @typedef {{requests: number, retries: number, give_ups: number, seconds: number}} Counters
 * @typedef {{at: number, elapsed: number, gains: Map<string, Counters>}} Sample In seconds.
 * @typedef {(gain: Counters, elapsed: number) => number | null} Measure
 * @typedef {{label: string, tone: string, measure: Measure}} Series
 * @typedef {{title: string, format: (value: number) => string, series: Series[]}} Chart
 */

const COUNTERS = /** @type {const} */ (["requests", "retries", "give_ups", "seconds"]);
const SHORTEST_SECONDS = 30;
const LONGEST_SECONDS = 600;
/** The key of the sum over all upstreams. No upstream has this name. */
export const ALL = "";

/** @param {keyof Counters} counter @returns {Measure} */
const perSecond = (counter) => (gain, elapsed) => gain[counter] / elapsed;
/** @param {number} value */
const rate = (value) => `${rounded(value)}/s`;

/** @type {Chart[]} */
const CHARTS = [
  {
    title: "Traffic",
    format: rate,
    series: [
      { label: "requests", tone: "info", measure: perSecond("requests") },
      { label: "given up", tone: "critical", measure: perSecond("give_ups") },
    ],
  },
  {
    title: "Retries",
    format: rate,
    series: [{ label: "retries", tone: "warning", measure: perSecond("retries") }],
  },
  {
    title: "Latency",
    format: (ms) => (ms < 1000 ? `${rounded(ms)} ms` : `${rounded(ms / 1000)} s`),
    series: [
      {
        label: "mean, with waits",
        tone: "violet",
        measure: ({ seconds, requests }) => (requests ? (1000 * seconds) / requests : null),
      },
    ],
  },
];

/** @type {Sample[]} */
let samples = [];
/** @type {Status | undefined} */
let previous;

/** @param {Status} status */
export function record(status) {
  const before = previous;
  previous = status;
  // A restart resets the counters.
  if (before?.started_at !== status.started_at) return;
  const at = Date.parse(status.now) / 1000;
  const elapsed = at - Date.parse(before.now) / 1000;
  if (elapsed <= 0) return;
  const earlier = new Map(before.upstreams.map((upstream) => [upstream.name, upstream]));
  const sum = { requests: 0, retries: 0, give_ups: 0, seconds: 0 };
  const gains = new Map([[ALL, sum]]);
  for (const upstream of status.upstreams) {
    const gain = { ...sum };
    for (const counter of COUNTERS) {
      gain[counter] = Math.max(0, upstream[counter] - (earlier.get(upstream.name)?.[counter] ?? 0));
      sum[counter] += gain[counter];
    }
    gains.set(upstream.name, gain);
  }
  samples = [
    ...samples.filter((sample) => at - sample.at <= LONGEST_SECONDS),
    { at, elapsed, gains },
  ];
}

/** @param {Sample | undefined} sample @param {string} name @param {Measure} measure */
function read(sample, name, measure) {
  const gain = sample?.gains.get(name);
  return sample && gain ? measure(gain, sample.elapsed) : null;
}

/** @param {string} name */
export const requestRate = (name) => read(samples.at(-1), name, perSecond("requests"));

/** The least round number that is no less than `value`. @param {number} value */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}

/**
 * A line and its shade, broken where there is no value.
 * @param {(number | null)[]} values @param {number[]} xs @param {number} top @param {string} tone
 */
function trace(values, xs, top, tone) {
  let line = "";
  let area = "";
  for (const [index, value] of values.entries()) {
    if (value === null) continue;
    const x = xs[index].toFixed(1);
    const point = `${x} ${(100 - (100 * value) / top).toFixed(1)}`;
    const starts = (values[index - 1] ?? null) === null;
    const ends = (values[index + 1] ?? null) === null;
    line += starts ? `M${point}h0` : `L${point}`;
    area += `${starts ? `M${x} 100` : ""}L${point}${ends ? "V100Z" : ""}`;
  }
  return svg(
    "g",
    { class: tone },
    svg("path", { class: "area", d: area }),
    svg("path", { class: "line", d: line }),
  );
}

/** @param {Chart} chart @param {string} name */
function figure({ title, format, series }, name) {
  const end = samples.at(-1)?.at ?? 0;
  const width = Math.max(SHORTEST_SECONDS, end - (samples[0]?.at ?? 0));
  const xs = samples.map(({ at }) => 100 - (100 * (end - at)) / width);
  const values = series.map(({ measure }) => samples.map((sample) => read(sample, name, measure)));
  const peak = Math.max(0, ...values.flat().map((value) => value ?? 0));
  const top = ceiling(Math.max(1, peak));
  const legend = series.map(({ label, tone }, index) => {
    const latest = values[index].at(-1) ?? null;
    return h(
      "span",
      { class: `legend ${tone}` },
      h("b", {}, latest === null ? "–" : format(latest)),
      muted(label),
    );
  });
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title}: peak ${format(peak)}`,
    },
    svg("path", { class: "grid", d: "M0 0H100M0 50H100M0 100H100" }),
    ...series.map(({ tone }, index) => trace(values[index], xs, top, tone)),
  );
  return h(
    "figure",
    { class: "card chart" },
    h("figcaption", {}, h("h2", {}, title), muted(name || "all upstreams")),
    h("div", { class: "legends" }, ...legend),
    h("div", { class: "y-axis" }, muted(format(top)), muted("0")),
    plot,
    h(
      "div",
      { class: "x-axis" },
      muted(samples.length ? `${span(width)} ago` : "Collecting…"),
      muted("now"),
    ),
  );
}

/** @param {string} name An upstream, or `ALL`. */
export function drawCharts(name) {
  patch(byId("charts"), ...CHARTS.map((chart) => figure(chart, name)));
}
