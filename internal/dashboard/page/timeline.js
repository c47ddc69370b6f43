// The chart's card: the range of time, the legend, and reading one moment off the chart.

import { draw, layers, left, lines } from "./chart.js";
import { $, element, onPress, show } from "./dom.js";
import { showEvents } from "./events.js";
import { clock, latency, rate } from "./format.js";
import * as history from "./history.js";
import { choose, chosen, view } from "./view.js";

const ranges = [
  { id: "1m", label: "1 min", words: "minute", seconds: 60, step: "second" },
  { id: "10m", label: "10 min", words: "10 minutes", seconds: 600, step: "second" },
  { id: "1h", label: "1 hour", words: "hour", seconds: 3600, step: "second" },
  { id: "1d", label: "1 day", words: "day", seconds: 86400, step: "minute" },
];

const pixelsPerBucket = 3;
const chart = $("chart");

let buckets = [];
let pointedTime;

// Until the user chooses, a Caddy that has just started gets the range that it can fill.
export const range = () => ranges.find(({ id }) => id === chosen("range")) ?? ranges[history.since("second", 0).length < ranges[0].seconds ? 0 : 1];

export function showTimeline() {
  const { id, seconds, step } = range();
  const to = history.now(), from = to - seconds;
  const runs = history.runs(step, from, (seconds * pixelsPerBucket) / Math.max(chart.clientWidth, 100));
  buckets = runs.flat();
  const pointed = buckets.find((b) => b.from <= pointedTime && pointedTime < b.to);
  draw(chart, { runs, events: history.eventsSince(from), from, to, pointed });
  showEvents(history.eventsSince(to - ranges.at(-1).seconds));
  show($("reading"), pointed && reading(pointed));
  show($("ranges"), ranges.map((r) => element("button", { "data-range": r.id, "aria-pressed": r.id === id }, r.label)));
}

function reading(bucket) {
  const rates = [...layers.toReversed(), ...lines].filter(({ count }) => count(bucket) > 0);
  return [
    element("b", "", clock(bucket.from)),
    rates.length === 0 && element("span", "", "No requests"),
    rates.map(({ key, label, count }) => element("span", `key ${key}`, `${label} ${rate(count(bucket) / bucket.seconds)}/s`)),
    bucket.latency > 0 && element("span", "key latency", `Latency ${latency(bucket.latency * 1000)}`),
  ];
}

function point(time) {
  pointedTime = time;
  showTimeline();
}

chart.onpointermove = chart.onpointerdown = ({ clientX }) => {
  const box = chart.getBoundingClientRect();
  point(history.now() - (range().seconds * (box.right - clientX)) / (box.width - left));
};
chart.onpointerleave = ({ pointerType }) => {
  if (pointerType === "mouse") point(undefined);
};
chart.onblur = () => point(undefined);
chart.onkeydown = (event) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!move) return;
  event.preventDefault();
  const at = buckets.findLastIndex((b) => b.from <= pointedTime);
  point(at < 0 ? buckets.at(-1)?.from : (buckets[at + move] ?? buckets[at]).from);
};

onPress("range", (id) => choose("range", id));
view.addEventListener("range", showTimeline);
new ResizeObserver(showTimeline).observe(chart);
show($("legend"), [...layers.toReversed(), ...lines].map(({ key, label }) => element("li", `key ${key}`, label)));
