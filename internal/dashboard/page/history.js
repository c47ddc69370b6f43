// The page's copy of Caddy's history. Only what is new is asked for.

import { get } from "./api.js";
import { sum } from "./format.js";

const steps = { second: { length: 1, kept: 3600 }, minute: { length: 60, kept: 86400 } };
const maxEvents = 1000;
const counts = ["seconds", "requests", "hits", "stale", "rejected", "origin_requests", "origin_errors"];

const points = { second: [], minute: [] };
const eventsByID = new Map();
let skew = 0; // how far Caddy's clock is ahead of the browser's
let started, heard;

// now is Caddy's time. It goes on while Caddy is silent, so that a gap grows in the chart.
export const now = () => Date.now() / 1000 + skew;

// eventsSince has those that were going on at a time or came later, the oldest first.
export const eventsSince = (from) => [...eventsByID.values()].filter((e) => e.ongoing || (e.end ?? e.time) >= from).sort((a, b) => a.time - b.time);

export async function update(step) {
  const last = points[step].at(-1)?.time;
  const answer = await get("history", { step, since: last && Math.min(last, Math.floor(now())) });
  const fresh = answer[`${step}s`];
  const [from, to] = [answer.time - steps[step].kept, fresh[0]?.time ?? Infinity];
  points[step] = [...points[step].filter((p) => p.time >= from && p.time < to), ...fresh];
  // Caddy's time is in whole seconds, and following each would make the chart shake.
  if (Math.abs(answer.time + 0.5 - now()) > 1) skew = answer.time + 0.5 - Date.now() / 1000;
  takeEvents(answer);
}

function takeEvents(answer) {
  if (answer.started !== started) {
    // What the last process left unfinished will never be reported as ended.
    for (const event of eventsByID.values()) {
      if (event.ongoing) Object.assign(event, { ongoing: false, end: heard });
    }
  }
  ({ started, time: heard } = answer);
  for (const event of answer.events) eventsByID.set(`${started} ${event.id}`, event);
  // Purges go first, so that a stream of them hides no outage.
  const byWorth = [...eventsByID].sort(([, a], [, b]) => (a.kind !== "purge") - (b.kind !== "purge"));
  for (const [id] of byWorth.slice(0, -maxEvents)) eventsByID.delete(id);
}

// total adds points up. Each one's latency weighs as much as its requests to the origin.
export function total(some) {
  const timed = some.filter((p) => p.latency > 0);
  const weight = (p) => Math.max(1, p.origin_requests);
  return {
    ...Object.fromEntries(counts.map((name) => [name, sum(some.map((p) => p[name]))])),
    latency: timed.length ? sum(timed.map((p) => p.latency * weight(p))) / sum(timed.map(weight)) : 0,
  };
}

export const since = (step, from) => points[step].filter((p) => p.time + steps[step].length > from);

// lately has the last seconds, without those of a Caddy that has since been restarted.
export const lately = (seconds) => since("second", Math.max(now() - seconds, started));

// runs returns each unbroken stretch since a time, as buckets of about `size` seconds with
// their `from` and `to`. Between two runs Caddy was frozen or stopped.
export function runs(step, from, size) {
  const { length } = steps[step];
  const width = Math.ceil(size / length) * length;
  const stretches = [];
  let end = -Infinity;
  for (const p of since(step, from)) {
    if (p.time > end) stretches.push([]);
    stretches.at(-1).push(p);
    end = p.time + Math.max(length, p.seconds);
  }
  return stretches.map((stretch) =>
    [...Map.groupBy(stretch, (p) => Math.floor(p.time / width)).values()]
      .map((some) => ({ ...total(some), from: some[0].time, to: some.at(-1).time + some.at(-1).seconds }))
      .filter((bucket) => bucket.seconds > 0))
    .filter((run) => run.length > 0);
}
