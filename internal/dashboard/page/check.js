// The gaps in the config, as `caddy cache check` finds them. They are asked for only while on show.

import { get, latest } from "./api.js";
import { $, element, show } from "./dom.js";
import { whole } from "./format.js";
import { fix, note, prose } from "./parts.js";

const groupsListed = 20, sitesNamed = 3;

function groupItem({ sites, findings }) {
  const names = sites.flatMap(({ site, route }) => site.split(",").map((host) => (route ? `${host} (${route})` : host)));
  return element("li", "",
    element("b", "", names.slice(0, sitesNamed).join(", "), names.length > sitesNamed && ` and ${whole(names.length - sitesNamed)} more`),
    element("ul", "findings", findings.map((f) =>
      element("li", "", f.topic, " ", element("span", f.ok ? "tag" : "tag warn", f.ok ? "suggestion" : "gap"), note(prose(f.detail)), fix(f.fix)))));
}

function showCheck(report) {
  const groups = report.groups.map((g) => ({ ...g, findings: g.findings.filter((f) => f.fix) })).filter((g) => g.findings.length > 0);
  show($("check"),
    groups.length ? groups.slice(0, groupsListed).map(groupItem) : element("li", "empty", "No gaps."),
    groups.length > groupsListed && element("li", "empty", prose("`caddy cache check` lists the rest.")));
}

const check = latest(() => get("check", { grouped: true }), showCheck, (error) => show($("check"), element("li", "bad", error.message)));

export async function refreshCheck() {
  if ($("check-card").open) await check();
}

$("check-card").ontoggle = refreshCheck;
