// The plots: the node's, and a card for each rule, exemption and block.
import { $, badge, button, el, fill, rate } from "./dom.js";
import { shadow } from "./forms.js";
import { Plot, lines } from "./plot.js";

/** Cards past this many are found by the filter. */
const maxCards = 120;

/** @type {Record<string, string>} */
const labels = { allowed: "Allowed", refused: "Refused", would_refuse: "Would refuse", exempt: "Exempt", uncovered: "Uncovered" };

/** @type {any} */
let latest;
/** @type {Plot | undefined} */
let main;
/** @type {number | null} */
let pointed = null;

function drawTiles() {
  fill($("#tiles"), ...Object.entries(labels).map(([name, label]) => {
    const value = pointed === null ? latest.nodes[0].rates[name] : latest.plot[lines.indexOf(name)]?.[pointed];
    return el(`div.tile.${name}`, el("span.label", label), el("b", value === undefined ? "–" : rate(value)));
  }));
}

/** @param {any} state */
export function drawTraffic(state) {
  latest = state;
  main ??= new Plot($("#plot"), (index) => {
    pointed = index ?? null;
    drawTiles();
  });
  main.show(state.times, state.plot);
  drawTiles();
  const sum = (/** @type {string} */ name) => rate(state.nodes.reduce((/** @type {number} */ n, /** @type {any} */ node) => n + node.rates[name], 0));
  $("#fleet-sum").textContent = state.nodes.length > 1 ? `Fleet of ${state.nodes.length}: ${sum("allowed")} allowed, ${sum("refused")} refused` : "";
}

/** @typedef {{node: HTMLElement, head: HTMLElement, spark: HTMLElement, rates: HTMLElement, plot?: Plot}} Card */

/** @type {Map<string, Card>} */
const cards = new Map();

/** @param {string} id */
function cardFor(id) {
  let card = cards.get(id);
  if (!card) {
    const [head, spark, rates] = [el("div"), el("div.spark"), el("div.rates")];
    card = { node: el("article.card.entry", head, spark, rates), head, spark, rates };
    cards.set(id, card);
  }
  return card;
}

/** @param {any} entry */
function terms(entry) {
  if (entry.kind !== "rule") return entry.kind === "exempt" ? "Admitted without counting" : "Refused outright";
  if (entry.foreign) return "Not in the policy file";
  return `${entry.limit || "No limit"} ${entry.by.length > 0 ? `by ${entry.by.join(", ")}` : "for everybody together"}`;
}

/** @param {Card} card @param {any} entry */
function drawCard(card, entry) {
  const muted = entry.kind === "block" && latest.controls.some((/** @type {any} */ c) => c.kind === "shadow" && c.rule === entry.name);
  const mode = muted ? "shadow" : (entry.mode ?? entry.kind);
  const when = el("p.when", entry.when ? el("code", entry.when) : "\u00a0");
  when.title = entry.when ?? "";
  const refuses = !entry.foreign && (mode === "enforce" || mode === "block" || (mode === "shadow" && entry.rates.refused > 0));
  fill(card.head,
    el("div.head", el("h3", entry.name), badge(mode, mode), refuses && button("small.end", "Shadow", `Shadow ${entry.name}`, () => shadow(entry.name))),
    el("p.soft", terms(entry)), when);

  const usual = { enforce: ["allowed", "refused"], shadow: ["allowed", "would_refuse"], block: ["refused"], exempt: ["exempt"] }[/** @type {string} */ (mode)] ?? [];
  fill(card.rates, mode === "off" && el("span.soft", "It neither counts nor refuses."),
    ...lines.filter((line) => usual.includes(line) || entry.rates[line] > 0)
      .map((line) => el(`span.label.${line}`, el("b", rate(entry.rates[line])), ` ${labels[line].toLowerCase()}`)));

  card.node.classList.toggle("idle", mode === "off");
  if (entry.plot && mode !== "off") {
    (card.plot ??= new Plot(card.spark)).show(latest.times, entry.plot);
  } else {
    card.plot?.destroy();
    card.plot = undefined;
  }
}

export function drawEntries() {
  const wanted = $("#filter").value.trim().toLowerCase();
  /** @type {any[]} */
  const found = latest.entries.filter((/** @type {any} */ e) => e.name.toLowerCase().includes(wanted));
  // Of very many, those with a plot are the busiest.
  const entries = found.length > maxCards ? found.toSorted((a, b) => Number(!a.plot) - Number(!b.plot)).slice(0, maxCards) : found;
  const shown = new Map(entries.map((entry) => [`${entry.kind} ${entry.name}`, entry]));
  for (const [id, card] of cards) {
    if (shown.has(id)) continue;
    card.plot?.destroy();
    card.node.remove();
    cards.delete(id);
  }
  const box = $("#entries");
  [...shown].forEach(([id, entry], i) => {
    const card = cardFor(id);
    if (box.children[i] !== card.node) box.insertBefore(card.node, box.children[i] ?? null);
    drawCard(card, entry);
  });
  $("#rules-note").textContent = entries.length < latest.entries.length ? `${entries.length} of ${latest.entries.length} shown` : "Requests a second, by each rule's own verdict";
}

$("#filter").addEventListener("input", drawEntries);
