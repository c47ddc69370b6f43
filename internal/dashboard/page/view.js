// What the user has chosen to look at. It is kept in the address, so it survives a
// reload and can be bookmarked.

const query = new URLSearchParams(location.search);

// view fires an event with the name of each choice that changes.
export const view = new EventTarget();

export const chosen = (name) => query.get(name) ?? "";

export function choose(name, value) {
  if (value) query.set(name, value);
  else query.delete(name);
  history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  view.dispatchEvent(new Event(name));
}
