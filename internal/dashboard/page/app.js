// URLs, tags and cookie names are visitors' text. They only ever become text nodes.

import { draw, series, windowSeconds } from "./chart.js";

const $ = (id) => document.getElementById(id);
const whole = (n) => Math.round(n).toLocaleString("en");
const rate = (n) => (n > 0 && n < 10 ? n.toFixed(1) : whole(n));
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// prose shows the `code` in the cache's own sentences as code.
const prose = (text) => text.split("`").map((part, i) => (i % 2 ? element("code", "", part) : part));

function bytes(n) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(n, 1)) / 3));
  return `${Number((n / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

function period(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.round(seconds / size)} ${unit}`;
}

async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`cache/${path}`, body && post);
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

function say(node, className, text) {
  node.className = className;
  if (node.textContent !== text) node.textContent = text;
}

// ---- Live figures

let samples = [];
let previous;

// A request that bypasses the cache reaches the origin too.
const originLoad = (stats) => stats.origin_fetches + stats.outcomes.BYPASS;

function sample(stats) {
  const time = Date.parse(stats.time) / 1000;
  const seconds = previous && time - Date.parse(previous.time) / 1000;
  if (seconds > 0) {
    const perSecond = (count) => Math.max(0, count(stats) - count(previous)) / seconds;
    const next = { time, total: perSecond((s) => s.requests), origin: perSecond(originLoad) };
    for (const { key, outcomes } of series) next[key] = perSecond((s) => sum(outcomes.map((o) => s.outcomes[o])));
    samples = [...samples.filter((s) => s.time > time - windowSeconds - 1), next];
    $("request-rate").textContent = rate(next.total);
    $("origin-rate").textContent = rate(next.origin);
  }
  previous = stats;
}

function bar(className, label, hint, value, share, ...below) {
  const fill = element("div", "");
  fill.style.width = `${share > 0 ? Math.max(1, 100 * share) : 0}%`;
  const row = element("div", "row", element("span", "", label, element("small", "", hint)), element("b", "", value));
  return element("li", className, row, element("div", "bar", fill), ...below);
}

function showTotals(stats) {
  const saved = sum(Object.values(stats.saved));
  $("request-total").textContent = `${whole(stats.requests)} since start`;
  $("origin-total").textContent = `${whole(stats.origin_errors)} failed, ${whole(stats.queued)} queued`;
  $("kept").textContent = stats.requests ? `${((100 * saved) / stats.requests).toFixed(1)}%` : "–";
  $("kept-total").textContent = `${whole(saved)} requests`;
  $("pages").textContent = whole(sum((stats.stores ?? []).map((s) => s.pages)));
  $("purges").textContent = `${whole(stats.purges)} ${stats.purges === 1 ? "purge" : "purges"} since start`;
  const most = Math.max(1, ...Object.values(stats.saved));
  $("saved").replaceChildren(...[
    ["fresh", "hit", "Fresh hits", ""],
    ["lock", "hit", "Lock", "one fetch for many"],
    ["stale", "stale", "Stale pages", "while updating or down"],
    ["negative", "hit", "Negative cache", "known 404s"],
    ["bloom", "refused", "Bloom guard", "absent ids"],
  ].map(([key, color, label, hint]) => bar(color, label, hint, whole(stats.saved[key]), stats.saved[key] / most)));
}

function showStores(stores) {
  const items = stores.flatMap((s) => {
    const detail = `${bytes(s.negative_bytes)} in 404s and markers, ${bytes(s.in_flight_bytes)} in flight, ${whole(s.evictions)} evicted`;
    const memory = bar("hit", "Memory", `of ${bytes(s.max_bytes)}`, bytes(s.bytes), s.bytes / s.max_bytes, element("small", "", detail));
    return s.redis ? [memory, redisItem(s.redis)] : [memory];
  });
  if (!stores.some((s) => s.redis)) items.push(element("li", "empty", "No Redis: this node caches by itself."));
  $("stores").replaceChildren(...items);
}

function redisItem(redis) {
  const state = element("span", `pill ${redis.up ? "good" : "bad"}`, redis.up ? "Up" : "Down");
  const detail = redis.up
    ? `${whole(redis.calls)} calls, ${whole(redis.errors)} failed`
    : `${redis.cause ?? "connecting"}; ${whole(redis.pending_purges)} purges wait for it`;
  return element("li", "", element("div", "row", "Redis", state), element("small", "", redis.address, element("br", ""), detail));
}

function showHottest(pages) {
  // Rows stay still under the keyboard and the pointer.
  if ($("hottest").matches(":hover, :has(:focus-visible)")) return;
  const rows = pages.slice(0, 7).map(({ url, hits }) => {
    const button = element("button", "", url.replace(/^https?:\/\//, ""));
    button.title = `Inspect ${url}`;
    button.onclick = () => {
      $("inspect-url").value = url;
      $("inspect-url").focus();
      $("inspect").requestSubmit();
    };
    return element("tr", "", element("td", "", button), element("td", "", whole(hits)));
  });
  $("hottest").replaceChildren(...(rows.length ? rows : [element("tr", "", element("td", "empty", "No hits yet."))]));
}

function showReasons(reasons) {
  const items = reasons.slice(0, 4).map((r) =>
    element("li", "", element("div", "row", r.name, element("b", "", whole(r.count))), element("small", "", ...prose(r.meaning))));
  $("reasons").replaceChildren(...(items.length ? items : [element("li", "empty", "Nothing so far.")]));
}

async function poll() {
  try {
    const stats = await ask("stats");
    sample(stats);
    showTotals(stats);
    showStores(stats.stores ?? []);
    showHottest(stats.hottest);
    showReasons(stats.reasons);
    say($("link"), "pill good", "Live");
  } catch {
    say($("link"), "pill bad", "No answer from Caddy");
  }
  draw($("chart"), samples);
  setTimeout(poll, 1000);
}

// ---- Forms

function variantFacts(v) {
  const facts = {
    Status: `${v.status} over ${v.scheme}`,
    Freshness: v.fresh ? `Fresh for ${period(v.ttl)}` : `Stale for ${period(-v.ttl)}`,
    Age: period(v.age),
    Lifetime: `${period(v.lifetime)}, from ${v.lifetime_source}`,
    Visitors: v.credentialed ? "Credentialed" : "Anonymous",
    Variant: v.selected_by,
    Body: `${bytes(v.size)}, as ${v.encodings.join(", ")}`,
    Tier: v.tiers.join(", "),
    Tags: v.tags?.join(" "),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return element("dl", "", ...known.map(([name, value]) => element("div", "", element("dt", "", name), element("dd", "", value))));
}

async function inspect() {
  const url = $("inspect-url").value;
  try {
    const { variants, not_stored: reason, note } = await ask(`entry?url=${encodeURIComponent(url)}`);
    const parts = variants.map(variantFacts);
    if (reason) parts.push(element("p", "", element("b", "", `Not stored: ${reason.name}. `), ...prose(`${reason.meaning} ${reason.remedy ?? ""}`)));
    if (note) parts.push(element("p", "", note));
    $("inspection").replaceChildren(...parts);
    if ($("purge-kind").value === "urls") $("purge-value").value = url;
  } catch (error) {
    $("inspection").replaceChildren(element("p", "bad", error.message));
  }
}

async function purge() {
  const kind = $("purge-kind").value;
  const value = $("purge-value").value;
  if (kind === "all" && !confirm("Purge every page of every site?")) return;
  try {
    const result = await ask("purge", { [kind]: kind === "all" || [value], soft: $("purge-soft").checked });
    say($("purged"), result.pending ? "bad" : "good", result.note ?? `Purged ${kind === "all" ? "everything" : value}`);
    if ($("inspection").hasChildNodes()) await inspect();
  } catch (error) {
    say($("purged"), "bad", error.message);
  }
}

for (const [id, submit] of Object.entries({ inspect, purge })) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
}

$("purge-kind").onchange = ({ target }) => {
  const examples = { urls: "https://example.com/about/", prefixes: "example.com/blog/", tags: "post-42", hosts: "example.com", all: "" };
  Object.assign($("purge-value"), { value: "", placeholder: examples[target.value], disabled: target.value === "all" });
};

$("legend").append(...[...series, { key: "origin", label: "Origin" }].map(({ key, label }) => element("li", key, label)));
new ResizeObserver(() => draw($("chart"), samples)).observe($("chart"));
poll();
