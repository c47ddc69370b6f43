// Builds and updates the page's elements. URLs, tags, hosts and cookie names are
// visitors' text, so they only ever become text nodes and values of attributes.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

function fill(node, attributes, children) {
  if (typeof attributes === "string") attributes = { class: attributes || undefined };
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

// element takes a class name or an object of attributes. It skips children that are
// false or empty, so a condition can stand among them.
export const element = (tag, attributes = "", ...children) => fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// show gives a node these children, and changes only what differs. What has not changed
// keeps its focus and selection, and a screen reader does not read it out again.
export function show(node, ...children) {
  patch(node, element("div", "", children));
}

function patch(node, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((next, i) => {
    const old = node.childNodes[i];
    if (!old) node.append(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old.isEqualNode(next)) return;
    else if (old.nodeType === Node.TEXT_NODE) old.data = next.data;
    else {
      copyAttributes(old, next);
      patch(old, next);
    }
  });
  while (node.childNodes.length > wanted.length) node.lastChild.remove();
}

function copyAttributes(node, model) {
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
}

// onPress handles every button that has a data attribute of this name, now or later.
export function onPress(name, act) {
  document.addEventListener("click", (event) => {
    const button = event.target.closest(`[data-${name}]`);
    if (button) act(button.getAttribute(`data-${name}`), button);
  });
}

// A finger leaves :hover on what it tapped, so only a mouse counts as pointing.
let pointer = "mouse";
for (const type of ["pointerdown", "pointermove"]) {
  document.addEventListener(type, (event) => (pointer = event.pointerType));
}

// steady returns a function that keeps a list's rows in their order while the mouse or
// the keyboard is on it. Their figures still change.
export function steady(node, keyOf) {
  let places = new Map();
  return (items) => {
    const inUse = (pointer === "mouse" && node.matches(":hover")) || node.matches(":has(:focus-visible)");
    const place = (item) => places.get(keyOf(item)) ?? places.size;
    const ordered = inUse ? items.toSorted((a, b) => place(a) - place(b)) : items;
    places = new Map(ordered.map((item, i) => [keyOf(item), i]));
    return ordered;
  };
}
