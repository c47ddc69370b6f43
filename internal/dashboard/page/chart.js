// The live chart: stacked outcomes, with the origin's load as a line.

export const series = [
  { key: "hit", label: "Hit", outcomes: ["HIT"] },
  { key: "stale", label: "Stale", outcomes: ["STALE", "UPDATING"] },
  { key: "refused", label: "Refused", outcomes: ["REJECTED"] },
  { key: "miss", label: "Miss", outcomes: ["MISS", "EXPIRED", "REVALIDATED"] },
  { key: "bypass", label: "Bypass", outcomes: ["BYPASS"] },
];

export const windowSeconds = 60;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

// ceiling is a round number at or above value that divides into four round steps.
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value / 4, 1)));
  return 4 * unit * [1, 1.5, 2, 3, 4, 5, 6, 7, 8, 10].find((step) => 4 * unit * step >= value);
}

// draw takes samples of { time, total, origin } and a rate for each series.
export function draw(svg, samples) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, top, bottom] = [38, 8, height - 20];
  const peak = ceiling(Math.max(0, ...samples.map((s) => Math.max(s.total, s.origin))));
  const now = samples.at(-1)?.time ?? 0;
  const x = (time) => Math.max(left, width - ((now - time) / windowSeconds) * (width - left));
  const y = (rate) => bottom - (rate / peak) * (bottom - top);
  const points = (rates) => samples.map((s, i) => `${x(s.time)},${y(rates[i])}`);

  const nodes = [];
  for (let i = 0; i <= 4; i++) {
    const rate = (peak * i) / 4;
    const ago = (windowSeconds * i) / 4;
    const anchor = ["end", "middle", "middle", "middle", "start"][i];
    nodes.push(
      shape("line", { x1: left, x2: width, y1: y(rate), y2: y(rate) }),
      shape("text", { x: left - 7, y: y(rate) + 4, "text-anchor": "end" }, compact.format(rate)),
      shape("text", { x: x(now - ago), y: height - 3, "text-anchor": anchor }, i ? `${ago} s ago` : "now"),
    );
  }
  // What reaches the origin lies at the bottom, under the origin's line.
  let floor = samples.map(() => 0);
  for (const { key } of series.toReversed()) {
    const roof = samples.map((s, i) => floor[i] + s[key]);
    nodes.push(shape("polygon", { class: key, points: [...points(roof), ...points(floor).reverse()].join(" ") }));
    floor = roof;
  }
  nodes.push(shape("polyline", { class: "origin", points: points(samples.map((s) => s.origin)).join(" ") }));
  svg.replaceChildren(...nodes);
}
