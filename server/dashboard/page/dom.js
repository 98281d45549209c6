// Builds elements. A string is only ever a text node or an attribute's value, never markup.

const SVG = 'http://www.w3.org/2000/svg';
const SVG_TAGS = new Set(['svg', 'g', 'line', 'path', 'circle', 'text', 'title']);

export const find = (selector, root = document) => root.querySelector(selector);

/** `spec` is "tag.class.class". `attributes` may hold `style` as an object, and listeners such as `onclick`. */
export function make(spec, attributes, ...children) {
  const [tag, ...classes] = spec.split('.');
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name === 'style') for (const each of Object.entries(value)) element.style.setProperty(...each);
    else if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter(Boolean);

/** Replaces the children, unless they would look the same: a refresh should not undo a selection or the focus. */
export function fill(element, ...children) {
  const next = element.cloneNode(false);
  next.append(...present(children));
  if (next.isEqualNode(element)) return;
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...next.childNodes);
  if (key) [...element.querySelectorAll('[data-key]')].find((each) => each.dataset.key === key)?.focus();
}

/** A name that somebody else chose: it may be long, or written from right to left. */
export const name = (text) => make('bdi.name', { title: text }, text);

export const swatch = (colour) => make('i.swatch', { style: { background: colour } });

export const empty = (title, detail) => make('div.empty', null, make('strong', null, title), detail);

/** It leaves out a cause that the alert at the top of the page already gives. */
export const failure = (error) => make('div.empty.failed', null, make('strong', null, 'This could not be read'),
  !find('#alert').textContent.includes(error.message) && error.message);
