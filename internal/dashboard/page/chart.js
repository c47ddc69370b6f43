// Draws the history: requests stacked by outcome with the origin's load as a line, the
// origin's latency below them, and events across both.

import { shape, show } from "./dom.js";
import { describe, kindOf } from "./events.js";
import { clock, compact } from "./format.js";

// From the bottom up: what reaches the origin lies under the origin's line.
export const layers = [
  { key: "miss", label: "Miss or bypass", count: (b) => Math.max(0, b.requests - b.hits - b.stale - b.rejected) },
  { key: "refused", label: "Refused", count: (b) => b.rejected },
  { key: "stale", label: "Stale", count: (b) => b.stale },
  { key: "hit", label: "Hit", count: (b) => b.hits },
];

export const lines = [
  { key: "origin", label: "To the origin", count: (b) => b.origin_requests },
  { key: "errors", label: "Failed there", count: (b) => b.origin_errors },
];

export const left = 42; // room for the scales' labels
const markHeight = 22, latencyHeight = 44, gutter = 28, axisHeight = 20;
const labelWidth = 76, labelMargin = 30, markWidth = 16;
const pixelsPerMark = 100; // moments of one kind that are denser than this become ticks

// ceiling is a round number at or above value that divides into four round steps.
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value / 4, 1)));
  return 4 * unit * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((step) => 4 * unit * step >= value);
}

// draw takes the runs of history.js, the events, the times at the two edges, and the
// bucket that is pointed at, if any.
export function draw(svg, { runs, events, from, to, pointed }) {
  const { width, height } = svg.getBoundingClientRect();
  if (width <= left) return;
  const x = (time) => Math.round(10 * (left + Math.min(1, Math.max(0, (time - from) / (to - from))) * (width - left))) / 10;
  const bottom = height - axisHeight;
  const frame = { x, width, bottom, from, to };
  const buckets = runs.flat();
  const highest = (value) => ceiling(Math.max(0, ...buckets.map(value)));
  const rates = scale(highest((b) => Math.max(b.requests, b.origin_requests) / b.seconds), markHeight, bottom - latencyHeight - gutter);
  const waits = scale(highest((b) => b.latency * 1000), bottom - latencyHeight, bottom);
  const unit = waits.peak < 1000 ? { name: "ms", size: 1 } : { name: "seconds", size: 1000 };
  const pointer = pointed && x(middle(pointed));
  show(svg,
    shape("g", "gaps", gaps(frame, runs)),
    shape("g", "grid", grid(frame, rates, 4, compact), grid(frame, waits, 1, (ms) => compact(ms / unit.size)),
      shape("text", { x: left, y: bottom - latencyHeight - 4 }, `The origin’s latency, in ${unit.name}`)),
    shape("g", "times", times(frame)),
    runs.map((run) => shape("g", "run", traffic(frame, run, rates), latencies(frame, run, waits))),
    shape("g", "marks", marks(frame, events)),
    pointed && shape("line", { class: "pointer", x1: pointer, x2: pointer, y1: markHeight, y2: bottom }));
}

const scale = (peak, top, bottom) => ({ peak, y: (value) => Math.round(10 * (bottom - (value / peak) * (bottom - top))) / 10 });
const middle = (bucket) => (bucket.from + bucket.to) / 2;

function grid({ width }, { peak, y }, parts, label) {
  return Array.from({ length: parts + 1 }, (_, i) => (peak * i) / parts).map((value) => [
    shape("line", { x1: left, x2: width, y1: y(value), y2: y(value) }),
    shape("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
}

// times labels as many round times of day as there is room for.
function times({ x, width, bottom, from, to }) {
  const least = ((to - from) * labelWidth) / (width - left);
  const step = [10, 15, 20, 30, 60, 120, 300, 600, 900, 1200, 1800, 3600, 7200, 10800, 21600, 28800].find((s) => s >= least) ?? 43200;
  const zone = new Date().getTimezoneOffset() * 60;
  const labels = [];
  for (let time = Math.ceil((from - zone) / step) * step + zone; time < to; time += step) {
    if (x(time) < left + labelMargin || x(time) > width - labelMargin) continue;
    labels.push(shape("text", { x: x(time), y: bottom + 16, "text-anchor": "middle" }, clock(time, step < 60 ? "medium" : "short")));
  }
  return labels;
}

// trace follows a value through a run, from its very start to its very end.
function trace(x, run, y) {
  const [first, last] = [run[0], run.at(-1)];
  return [[first.from, first], ...run.map((b) => [middle(b), b]), [last.to, last]].map(([time, b]) => `${x(time)},${y(b)}`);
}

function traffic({ x }, run, { y }) {
  const roof = (n) => trace(x, run, (b) => y(layers.slice(0, n).reduce((total, layer) => total + layer.count(b), 0) / b.seconds));
  const [load, errors] = lines.map(({ count }) => trace(x, run, (b) => y(count(b) / b.seconds)));
  // The line of failures is lifted where there are none, and joins each one to its neighbours.
  const failedAt = (i) => run[Math.min(Math.max(i - 1, 0), run.length - 1)].origin_errors > 0;
  return [
    layers.map(({ key }, i) => shape("polygon", { class: key, points: [...roof(i + 1), ...roof(i).reverse()].join(" ") })),
    shape("path", { class: "line origin", d: `M${load.join("L")}` }),
    shape("path", { class: "line errors", d: errors.map((point, i) => (i > 0 && (failedAt(i) || failedAt(i - 1)) ? "L" : "M") + point).join("") }),
  ];
}

// latencies has a column for each bucket, so a time without answers shows as none.
function latencies({ x, bottom }, run, { y }) {
  const columns = run.filter((b) => b.latency > 0).map((b) =>
    `M${x(b.from)},${bottom}V${Math.min(bottom - 1, y(b.latency * 1000))}H${Math.max(x(b.to), x(b.from) + 1)}V${bottom}Z`);
  return shape("path", { class: "latency", d: columns.join("") });
}

// gaps shades the times of which nothing is known. The latest point is always a little
// behind the clock, which is no gap.
function gaps({ x, bottom, from, to }, runs) {
  const edges = [from, ...runs.flatMap((run) => [run[0].from, run.at(-1).to]), to];
  const spans = Array.from({ length: runs.length + 1 }, (_, i) => edges.slice(2 * i, 2 * i + 2));
  return spans.filter(([start, end]) => end > start && (end < to || end - start > 3)).map(([start, end]) => [
    shape("rect", { x: x(start), width: x(end) - x(start), y: markHeight, height: bottom - markHeight }),
    x(end) - x(start) > labelWidth && shape("text", { x: (x(start) + x(end)) / 2, y: markHeight + 24, "text-anchor": "middle" }, "No data"),
  ]);
}

// marks draws the events, with the commonest kind at the back.
function marks(frame, events) {
  const kinds = [...Map.groupBy(events, (event) => event.kind).values()].sort((a, b) => b.length - a.length);
  return kinds.map((some) => {
    const crowded = some.length > frame.width / pixelsPerMark && !some.some((event) => event.end || event.ongoing);
    return crowded ? ticks(frame, some) : some.map((event) => mark(frame, event));
  });
}

function ticks({ x }, events) {
  const [first] = events;
  const places = new Set(events.map((event) => Math.round(x(event.time)) - 0.5));
  return shape("g", { class: `mark ${kindOf(first).tone}`, "data-kind": first.kind },
    shape("title", {}, kindOf(first).label),
    shape("path", { d: [...places].map((place) => `M${place},${markHeight - 7}v7`).join("") }));
}

function mark({ x, width, bottom, to }, event) {
  const [start, end] = [x(event.time), x(event.ongoing ? to : (event.end ?? event.time))];
  const { sign, tone } = kindOf(event);
  const centre = Math.min(start, width - markWidth / 2);
  return shape("g", { class: `mark ${tone}`, "data-kind": event.kind },
    shape("title", {}, `${clock(event.time)} ${describe(event)}`),
    shape("rect", { x: start, width: end - start, y: markHeight, height: bottom - markHeight }),
    shape("line", { x1: start, x2: start, y1: markWidth, y2: bottom }),
    shape("circle", { cx: centre, cy: 9, r: markWidth / 2 }),
    shape("text", { x: centre, y: 12.5, "text-anchor": "middle" }, sign));
}
