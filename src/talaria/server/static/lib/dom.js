// DOM helpers. A string child always becomes a text node, never HTML.
const PROPERTIES = new Set(["value", "checked", "open"]);
const flattenChildren = (nodes) => nodes.flat(Infinity).filter((node) => node || node === 0);

/** Creates an element: h("a.big#id", {href, onclick, style: {…}}, …children). The attributes are optional. */
export function h(selector, ...children) {
  const [, tag, classes, id] = selector.match(/^(\w+)([^#]*)#?(.*)$/);
  const element = document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  setChildren(element, children);
  for (const [name, value] of Object.entries(attributes)) applyAttribute(element, name, value);
  element.classList.add(...classes.split(".").filter(Boolean));
  if (id) element.id = id;
  return element;
}

function applyAttribute(element, name, value) {
  if (value === undefined || value === null) return;
  if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
  else if (name === "style")
    for (const [key, styleValue] of Object.entries(value)) element.style.setProperty(key, styleValue);
  else if (PROPERTIES.has(name)) element[name] = value;
  else if (name.startsWith("aria-")) element.setAttribute(name, value);
  else if (value !== false) element.setAttribute(name, value === true ? "" : value);
}

export function setChildren(element, ...children) {
  const fragment = new DocumentFragment();
  for (const child of flattenChildren(children)) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

/** Like `setChildren`, but restores the focus to the control that has the same `data-key`. */
export function setChildrenKeepingFocus(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  setChildren(element, children);
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** A template tag that URL-encodes each value as one path segment. */
export const encodePath = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function debounce(action, milliseconds) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(action, milliseconds);
  };
}
