// Elements are built here from nodes and strings, never from markup, so whatever a client sent stays text.

/** @typedef {Node | string | false | undefined} Child */

/** @param {string} selector @returns {any} */
export const $ = (selector) => document.querySelector(selector);

/**
 * Makes an element from "tag.class.class".
 * @param {string} spec @param {...Child} children @returns {HTMLElement}
 */
export function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.filter((child) => child !== false && child !== undefined));
  return node;
}

/**
 * The name says what the button acts on, to screen readers and to fill.
 * @param {string} style @param {Child} label @param {string} name @param {() => void} press
 */
export function button(style, label, name, press) {
  const node = el(`button.${style}`, label);
  node.setAttribute("aria-label", name);
  node.addEventListener("click", press);
  return node;
}

/** @param {string} tone @param {string} text */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);

/** @type {WeakMap<Element, Node>} */
const drawn = new WeakMap();

/**
 * Replaces what a container holds, without taking the reader's focus, selection or place.
 * @param {HTMLElement} container @param {...Child} children
 */
export function fill(container, ...children) {
  const next = el("div", ...children);
  const selection = getSelection();
  const selecting = selection && !selection.isCollapsed && container.contains(selection.anchorNode);
  if (selecting || drawn.get(container)?.isEqualNode(next) || container.querySelector("button:active")) return;
  drawn.set(container, next.cloneNode(true));

  const focused = container.contains(document.activeElement) && document.activeElement?.ariaLabel;
  const opened = [...container.querySelectorAll("details[open] > summary")].map((node) => node.ariaLabel);
  const scrolled = [...container.querySelectorAll(".scroll")].map((node) => node.scrollLeft);
  container.replaceChildren(...next.childNodes);
  container.querySelectorAll(".scroll").forEach((node, i) => (node.scrollLeft = scrolled[i] ?? 0));
  for (const node of /** @type {NodeListOf<HTMLElement>} */ (container.querySelectorAll("[aria-label]"))) {
    if (opened.includes(node.ariaLabel)) node.parentElement?.toggleAttribute("open", true);
    if (node.ariaLabel === focused) node.focus({ preventScroll: true });
  }
}

/**
 * A heading that begins with # is that of a column of numbers.
 * @param {string[]} headings @param {Child[][]} rows @param {string} [empty]
 */
export function table(headings, rows, empty = "None.") {
  if (rows.length === 0) return el("p.empty", empty);
  const cell = (/** @type {string} */ tag, /** @type {Child} */ content, /** @type {number} */ i) =>
    el(headings[i].startsWith("#") ? `${tag}.number` : tag, content);
  const box = el("div.scroll", el("table",
    el("thead", el("tr", ...headings.map((heading, i) => cell("th", heading.replace(/^#/, ""), i)))),
    el("tbody", ...rows.map((row) => el("tr", ...row.map((content, i) => cell("td", content, i)))))));
  box.setAttribute("role", "group");
  box.setAttribute("aria-label", `Table of ${headings[0]}`);
  return box;
}

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => n.toLocaleString("en");

/** @param {number} n */
export const rate = (n) => compact.format(n < 10 ? Math.round(n * 10) / 10 : Math.round(n));

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}
