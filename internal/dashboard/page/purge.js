// The purge form. It asks before a wide purge, and says what each one really did.

import { Failure, post } from "./api.js";
import { connection } from "./connection.js";
import { $, element, onPress, show } from "./dom.js";
import { listEntries } from "./entries.js";
import { count } from "./format.js";
import { refreshInspection } from "./inspect.js";
import { note } from "./parts.js";
import { storesAreWell } from "./stores.js";
import { withoutScheme } from "./url.js";

const kinds = {
  urls: { example: "https://example.com/about/", name: (value) => value, reach: () => "" },
  prefixes: { example: "example.com/blog/", name: (value) => `the prefix ${value}`, reach: prefixReach },
  tags: { example: "post-42", name: (value) => `the tag ${value}`, reach: () => "" },
  hosts: { example: "example.com", name: (value) => `the host ${value}`, reach: (value) => `every page of ${value}` },
  regexps: { example: "^example\\.com/.*\\.css$", name: (value) => `the pattern ${value}`, reach: (value) => `every page that matches ${value}, on every site` },
  all: { example: "", name: () => "all sites", reach: () => "every page of every site" },
};

// prefixReach describes a prefix that covers more than a part of one site.
function prefixReach(value) {
  const [, host, path] = withoutScheme(value).replace(/\*$/, "").match(/^([^/]*)(.*)$/s);
  // Caddy resolves dots and doubled slashes, so such a path may be the root too.
  const isRoot = /^(\/|$)[/.]*(#|$)|\/\.\.(\/|$)/.test(path.replace(/%2e/gi, ".").replace(/%2f/gi, "/"));
  if (isRoot) return `every page of ${host || "every site"}`;
  return host ? "" : `every page under ${path}, on every site`;
}

let busy = false;
// passing is the part of the message that holds only while Caddy or a store is in trouble.
let passing;

// askFirst acts on the click itself. The dialog's close event comes a frame or more later,
// when the next question may already be open.
function askFirst(question, verb, act) {
  show($("confirm-question"), question);
  show($("confirm-yes"), verb);
  $("confirm-yes").onclick = act;
  $("confirm").showModal();
}

function say(tone, headline, ...notes) {
  passing = undefined;
  show($("purged"), headline && element("div", `notice ${tone}`, element("b", "", headline), notes.filter(Boolean).map((text) => note(text))));
}

function report(name, { matched, exact, soft, pending, note: remark }) {
  const pages = `${exact ? "" : "at least "}${count(matched, "stored response")}`;
  let message = ["good", `Purged ${pages} for ${name}`, "The next visitor gets a new copy."];
  if (matched === 0) {
    const elsewhere = exact ? "Check the spelling." : "Check the spelling. The purge still covers what is in Redis or on other nodes.";
    message = ["warn", `Nothing ${exact ? "stored" : "found on this node"} matched ${name}`, elsewhere];
  } else if (soft) {
    message = ["info", `Marked ${pages} stale for ${name}`, "Visitors may get the old copy until it has been refreshed."];
  }
  say(pending ? "warn" : message[0], ...message.slice(1), remark);
  if (pending) passing = { waitsFor: "stores", since: performance.now(), end: () => say(...message) };
}

function reportFailure(error) {
  const mayHaveArrived = ["frozen", "unreachable", "detached"].includes(error.cause);
  say("bad", mayHaveArrived ? "The purge was not confirmed" : "Not purged", error.message);
  if (error.cause === "failing") return;
  passing = { waitsFor: "caddy", end: () => say("plain", "Caddy answers again", "The last purge was not confirmed, so send it again if you still need it.") };
}

async function purge(kind, value, soft, name = kinds[kind].name(value)) {
  if (busy) return;
  busy = true;
  try {
    say("plain", "Purging…");
    report(name, await post("purge", { count: "all" }, { [kind]: kind === "all" || [value], soft }));
    refreshInspection();
    listEntries();
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    reportFailure(error);
  } finally {
    busy = false;
  }
}

// reviewPurge takes stats that were asked for at a time of performance.now().
export function reviewPurge(stats, asked) {
  if (passing?.waitsFor === "stores" && asked > passing.since && storesAreWell(stats.stores)) passing.end();
}

connection.addEventListener("back", () => {
  if (passing?.waitsFor === "caddy") passing.end();
});

function showForm() {
  const kind = $("purge-kind").value;
  Object.assign($("purge-value"), { placeholder: kinds[kind].example, disabled: kind === "all" });
  if (kind === "all") $("purge-value").value = "";
  show($("purge-button"), $("purge-soft").checked ? "Mark stale" : "Purge");
}

$("purge").oninput = () => {
  showForm();
  say();
};
$("purge").onsubmit = (event) => {
  event.preventDefault();
  if (busy) return;
  const [kind, value, soft] = [$("purge-kind").value, $("purge-value").value.trim(), $("purge-soft").checked];
  const reach = kinds[kind].reach(value);
  const verb = soft ? "Mark stale" : "Purge";
  if (reach) askFirst(`${verb} ${reach}?`, verb, () => purge(kind, value, soft));
  else purge(kind, value, soft);
};
onPress("purge", async (url, button) => {
  $("inspection").focus({ preventScroll: true }); // the button is about to go
  await purge("urls", url, false, button.dataset.name);
  $("purged").scrollIntoView({ block: "nearest" });
});

// The second click of a double click would purge again, or land on the question's answer.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("#purge-button, #confirm button, [data-purge]")) {
    event.preventDefault();
    event.stopPropagation();
  }
}, { capture: true });

for (const button of $("confirm").querySelectorAll("button")) button.addEventListener("click", () => $("confirm").close());
showForm(); // a browser may restore the form after a reload
