// Memory, the disk and Redis.

import { $, element, show } from "./dom.js";
import { bytes, count, tally, whole } from "./format.js";
import { bar, note, pill, row } from "./parts.js";

const listed = 3;

const usage = (name, used, room, ...notes) =>
  element("li", "", row([name, element("small", "", ` of ${bytes(room)}`)], bytes(used)), bar(used / room), notes);

const memoryItem = (s) => usage("Memory", s.bytes, s.max_bytes,
  note(`${count(s.pages, "page")}, ${tally(s.evictions, "evicted")}`),
  note(`${bytes(s.negative_bytes)} in 404s and markers`, s.in_flight_bytes > 0 && `, ${bytes(s.in_flight_bytes)} in flight`));

function diskItem(disk) {
  if (!disk.up) return element("li", "", row("Disk", pill("bad", "Off")), note(`${disk.directory}: ${disk.cause}`));
  return usage("Disk", disk.bytes, disk.max_bytes,
    note(`${whole(disk.entries)} stored, ${whole(disk.reads)} read, ${whole(disk.evictions)} evicted`, disk.damaged > 0 && `, ${whole(disk.damaged)} damaged`),
    disk.usable_bytes < 0.9 * disk.max_bytes && note(element("span", "warn", `The file system has room for only ${bytes(disk.usable_bytes)}.`)));
}

function redisItem(redis) {
  const detail = redis.up ? `${count(redis.calls, "call")}, ${whole(redis.errors)} failed` : `${count(redis.pending_purges, "purge")} waiting for it`;
  return element("li", "", row("Redis", redis.up ? pill("good", "Up") : pill("bad", "Down")), note(redis.address), note(detail));
}

export function showStores(stores) {
  show($("stores"),
    stores.slice(0, listed).map((s) => [memoryItem(s), s.disk && diskItem(s.disk), s.redis && redisItem(s.redis)]),
    stores.length > listed && element("li", "empty", `And ${count(stores.length - listed, "more store")}.`),
    !stores.some((s) => s.disk || s.redis) && element("li", "empty", "No disk or Redis, so a restart begins with an empty cache."));
}

export const storesAreWell = (stores) => stores.every(({ disk, redis }) => (!disk || disk.up) && (!redis || (redis.up && !redis.pending_purges)));
