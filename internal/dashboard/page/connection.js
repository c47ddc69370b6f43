// Says whether the page is live and, if it is not, why.

import { Failure } from "./api.js";
import { $, element, show } from "./dom.js";
import { clock } from "./format.js";
import { prose } from "./parts.js";

const states = {
  live: { label: "Live", tone: "good" },
  late: { label: "Waiting for Caddy", tone: "warn" },
  frozen: { label: "Caddy is frozen", advice: "Its admin address is open, but nothing answers. It may be suspended, or short of CPU or memory." },
  stopped: { label: "Caddy has stopped", advice: "Nothing listens at its admin address. If that has moved, start the dashboard again with `--address`." },
  unreachable: { label: "Caddy is out of reach", advice: "The connection to its admin address fails." },
  "no-cache": { label: "Caddy has no cache", advice: "Caddy answers, but it is not caching." },
  failing: { label: "Caddy answers with an error", advice: "Caddy is running, but did not give its figures." },
  detached: { label: "Dashboard has stopped", advice: "Caddy may be fine. Run `caddy cache dashboard` again, or mend the tunnel to it." },
  unreadable: { label: "Unexpected answer", advice: "The page cannot read Caddy’s figures. If `caddy` has been upgraded, restart both it and the dashboard." },
};

// lateAfter is how long figures count as live. They come every second.
const lateAfter = 3000;

let lastLive, watchdog;
let state = "connecting";

// connection fires "lost" when the figures stop being live, and "back" when they are again.
export const connection = new EventTarget();

export const isLive = () => state === "live";

function enter(next, error) {
  const wasLive = isLive();
  state = next;
  const { label, tone = "bad", advice } = states[state];
  document.body.dataset.state = state;
  document.title = advice ? `${label} · Breakwater` : "Breakwater";
  $("link").className = `pill ${tone}`;
  show($("link"), label);
  show($("trouble"), advice && [
    element("p", "", element("b", "", `${label}. `), prose(advice), lastLive && ` What is greyed out is from ${clock(lastLive)}.`),
    element("small", "", prose(error.message)),
  ]);
  if (isLive() !== wasLive) connection.dispatchEvent(new Event(wasLive ? "lost" : "back"));
}

export function answered() {
  lastLive = Date.now() / 1000;
  enter("live");
  clearTimeout(watchdog);
  watchdog = setTimeout(() => enter("late"), lateAfter);
}

export function failed(error) {
  clearTimeout(watchdog);
  if (!(error instanceof Failure)) console.error(error);
  enter(error instanceof Failure ? error.cause : "unreadable", error);
}
