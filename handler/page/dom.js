// A small virtual DOM. It is written here because a library would have to be copied into the repository, or
// make `cargo install` depend on npm.
//
// Views describe the page afresh, and `render` changes only what differs. So focus, selection and scrolling
// outlive a live update. Strings only ever become text nodes and attribute values: nothing parses HTML.

/**
 * @typedef {{ tag: string, props: Props, children: Child[] }} View
 * @typedef {{ key: string, stamp: string, describe: () => View }} Lazy
 * @typedef {View | Lazy | string} Child
 * @typedef {Child | number | false | null | undefined} Leaf
 * @typedef {Leaf | (Leaf | (Leaf | Leaf[])[])[]} Content
 *
 * @typedef {Record<string, unknown>} Props Attributes; `on…` handlers; `--…` custom properties; `key`, which
 *   tells an element from its siblings; and `attached`, which is called once the element is on the page.
 */

const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "use", "path"]);

/** Control characters, and those that turn the text around them back to front. */
const STEERING = /[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu;

/** @type {WeakMap<Element, Map<string, ChildNode>>} */
const childrenOf = new WeakMap();
/** @type {WeakMap<Element, Props>} */
const propsOf = new WeakMap();
/** @type {WeakMap<Node, string>} */
const stampOf = new WeakMap();

/**
 * Describes an element. Empty content is left out, so `condition && view` works.
 * @param {string} tag
 * @param {Props} [props]
 * @param {Content[]} content
 * @returns {View}
 */
export function h(tag, props = {}, ...content) {
  const leaves = content.flat(3).filter((leaf) => leaf || leaf === 0);
  return {
    tag,
    props,
    children: leaves.map((leaf) => (leaf && typeof leaf === "object" ? leaf : `${leaf}`)),
  };
}

/**
 * One of a long list, which is described and patched only when its facts have changed.
 * @template T
 * @param {string} key
 * @param {T} facts all that `describe` depends on
 * @param {(facts: T) => View} describe
 * @returns {Lazy}
 */
export const lazy = (key, facts, describe) => ({
  key,
  stamp: JSON.stringify(facts),
  describe: () => describe(facts),
});

/**
 * Makes `root` hold `content`. If the focused element goes, focus falls to the nearest region around it.
 * @param {Element} root
 * @param {Content} content
 */
export function render(root, content) {
  const around = [];
  for (let node = document.activeElement; node && root.contains(node); node = node.parentElement) {
    around.push(node);
  }
  patchChildren(root, h("", {}, content).children);
  if (around[0]?.isConnected === false) {
    const region = around.find((node) => node.isConnected && node.hasAttribute("tabindex"));
    if (region instanceof HTMLElement) region.focus({ preventScroll: true });
  }
}

/**
 * @param {Element} parent
 * @param {Child[]} views
 */
function patchChildren(parent, views) {
  const before = childrenOf.get(parent);
  /** @type {Map<string, ChildNode>} */
  const after = new Map();
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const view of views) {
    const like = identity(view);
    const nth = counts.get(like) ?? 0;
    counts.set(like, nth + 1);
    const key = `${nth} ${like}`;
    after.set(key, nodeFor(view, before?.get(key)));
  }
  before?.forEach((node, key) => after.has(key) || node.remove());
  childrenOf.set(parent, after);

  let place = parent.firstChild;
  for (const node of after.values()) {
    // An element that is moved loses focus, so the others move around it.
    if (node === place || node.contains(document.activeElement)) place = node.nextSibling;
    else parent.insertBefore(node, place);
  }
}

/**
 * @param {Child} view
 * @param {ChildNode | undefined} kept
 * @returns {ChildNode}
 */
function nodeFor(view, kept) {
  if (typeof view === "object" && "stamp" in view) {
    if (kept && stampOf.get(kept) === view.stamp) return kept;
    const node = nodeFor(view.describe(), kept);
    stampOf.set(node, view.stamp);
    return node;
  }
  const node = kept ?? create(view);
  patch(node, view);
  return node;
}

/**
 * Without a key, an element goes by its tag and first class, and then by its place among its like.
 * @param {Child} view
 */
function identity(view) {
  if (typeof view === "string") return "";
  if ("stamp" in view) return `lazy ${view.key}`;
  return `${view.tag} ${view.props.key ?? String(view.props.class).split(" ", 1)[0]}`;
}

/** @param {View | string} view */
function create(view) {
  if (typeof view === "string") return document.createTextNode("");
  const { tag, props } = view;
  const element = SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const { attached } = props;
  if (typeof attached === "function") queueMicrotask(() => attached(element));
  return element;
}

/**
 * @param {ChildNode} node
 * @param {View | string} view
 */
function patch(node, view) {
  if (typeof view === "string") {
    const text = plain(view);
    if (node.nodeValue !== text) node.nodeValue = text;
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  const before = propsOf.get(element) ?? {};
  for (const name in before) if (!(name in view.props)) setProp(element, name, null);
  for (const name in view.props)
    if (view.props[name] !== before[name]) setProp(element, name, view.props[name]);
  propsOf.set(element, view.props);
  patchChildren(element, view.children);
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function setProp(element, name, value) {
  if (name === "key" || name === "attached") return;
  if (name.startsWith("on") || name === "value") Reflect.set(element, name, value);
  else if (name.startsWith("--")) element.style.setProperty(name, `${value ?? ""}`);
  else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
  else element.setAttribute(name, plain(`${value}`));
}

/** @param {string} text */
function plain(text) {
  return text.replace(STEERING, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}
