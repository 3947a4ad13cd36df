// The only place where elements are made. A string is always text, so no data can become markup.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Child | Child[]} Content */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes A function is a handler, as in `onclick`.
 * @param {Content[]} children
 */
export const h = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: Attributes, ...children: Content[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {<E extends Element>(element: E, attributes: Attributes, children: Content[]) => E} */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      Object.assign(element, { [name]: value });
    } else if (value !== false && value !== undefined) {
      element.setAttribute(name, String(value));
    }
  }
  for (const child of children.flat()) {
    if (child || child === 0) {
      element.append(child instanceof Node ? child : String(child));
    }
  }
  return element;
}

/**
 * Gives `parent` this content, and keeps the nodes that can stay. So focus, a selection and a click
 * that has begun all outlast a refresh. Of handlers, only `onclick` is carried over.
 * @type {(parent: Element, content: Content) => void}
 */
export function update(parent, content) {
  updateChildren(parent, h("div", {}, content));
}

/** @type {(kept: Node, wanted: Node) => void} */
function updateChildren(kept, wanted) {
  const [olds, news] = [[...kept.childNodes], [...wanted.childNodes]];
  olds.slice(news.length).forEach((surplus) => surplus.remove());
  news.forEach((node, place) =>
    olds[place] ? updateNode(olds[place], node) : kept.appendChild(node),
  );
}

/** @type {(kept: ChildNode, wanted: ChildNode) => void} */
function updateNode(kept, wanted) {
  if (kept.nodeName !== wanted.nodeName || kept.nodeValue !== wanted.nodeValue) {
    kept.replaceWith(wanted);
  } else if (kept instanceof Element && wanted instanceof Element) {
    for (const name of new Set([...kept.getAttributeNames(), ...wanted.getAttributeNames()])) {
      const value = wanted.getAttribute(name);
      if (value === null) kept.removeAttribute(name);
      else if (value !== kept.getAttribute(name)) kept.setAttribute(name, value);
    }
    if (kept instanceof HTMLElement && wanted instanceof HTMLElement) kept.onclick = wanted.onclick;
    updateChildren(kept, wanted);
  }
}
