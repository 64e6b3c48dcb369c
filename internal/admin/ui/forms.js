// The parts of the page that ask the server something, or change it.
import { call } from "./api.js";
import { $, badge, button, count, el, fill, span, table } from "./dom.js";

/** @typedef {{name: string, value: string}} Attribute */

/**
 * Reads NAME=VALUE pairs as the server writes them, with quotes around a value that has spaces.
 * @param {string} text @returns {Attribute[]}
 */
function parsePairs(text) {
  const pair = /(\w+)=("(?:[^"\\]|\\.)*"(?!\S)|[^\s"]*(?!\S))/g;
  if (text.replace(pair, "").trim()) throw new Error('Write pairs such as user=ann or agent="two words".');
  return [...text.matchAll(pair)].map(([, name, value]) => {
    if (value === "***") throw new Error(`The value of ${name} is secret: type it in place of ***.`);
    return { name, value: value.startsWith('"') ? JSON.parse(value) : value };
  });
}

const dialog = $("dialog");
const form = $("#change");

/**
 * Asks for a reason and the given fields, and posts them with body.
 * @param {string} title @param {string} note @param {string} path @param {object} body
 * @param {string[]} [fields] @param {() => void} [done]
 */
export function change(title, note, path, body, fields = [], done = () => {}) {
  form.reset();
  $("#change-title").textContent = title;
  $("#change-note").textContent = note;
  $("#change .error").textContent = "";
  for (const name of ["entries", "limit", "for"]) {
    form.elements[name].disabled = form.elements[name].parentElement.hidden = !fields.includes(name);
  }
  form.onsubmit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    const apply = $("#change .primary");
    apply.disabled = true;
    try {
      await call(path, { ...body, ...Object.fromEntries(new FormData(form)) });
      dialog.close();
      done();
    } catch (error) {
      $("#change .error").textContent = /** @type {Error} */ (error).message;
    }
    apply.disabled = false;
  };
  dialog.showModal();
}

/** @param {string} rule Empty for everything. */
export function shadow(rule) {
  const note = rule ? "It refuses nobody, on every node. A rule goes on counting." : "No rule or block refuses anybody, on any node. Rules go on counting.";
  change(`Put ${rule || "everything"} in shadow`, note, "controls", { kind: "shadow", rule }, ["for"]);
}

/**
 * Shows what answer makes of a form's fields, or its error.
 * @param {string} id @param {(fields: any) => Promise<import("./dom.js").Child[]>} answer
 */
function answers(id, answer) {
  $(id).addEventListener("submit", async (/** @type {Event} */ event) => {
    event.preventDefault();
    const result = await answer(Object.fromEntries(new FormData($(id)))).catch((error) => [el("p.error", error.message)]);
    fill($(`${id}-result`), ...result);
  });
}

/** @param {string} rule @param {string} key */
export function lookUp(rule, key) {
  const lookup = $("#lookup");
  lookup.elements.rule.value = rule;
  lookup.elements.key.value = key;
  lookup.elements.key.focus();
  lookup.requestSubmit();
}

answers("#lookup", async ({ rule, key: text }) => {
  const body = { rule, key: parsePairs(text) };
  /** @type {any[]} */
  const states = await call("inspect", body);
  const again = () => $("#lookup").requestSubmit();
  const whom = `${text || "everybody"} under ${rule}`;
  /** @type {(label: string, note: string, path: string, more?: object, fields?: string[]) => HTMLElement} */
  const offer = (label, note, path, more, fields) =>
    button("small", label, `${label}: ${whom}`, () => change(`${label}: ${whom}`, note, path, { ...body, ...more }, fields, again));
  return [
    table(["Limit", "#Used", "#Left", "#Resets in", "#State"], states.map((s) => [
      s.limit, count(s.used), count(s.remaining), span(s.reset_ms),
      badge(s.degraded ? "warn" : s.state === "ok" ? "ok" : "bad", s.state.replaceAll("_", " ") + (s.degraded ? ", a guess" : "")),
    ]), "The rule sets this key no limit, and has not banned it."),
    el("div.buttons",
      offer("Reset", "The rule forgets what this key has used.", "reset"),
      states.some((s) => s.state === "banned") && offer("Lift the ban", "The ban ends, and the offences are forgotten.", "unban"),
      offer("Another limit", "The key keeps what it has used.", "controls", { kind: "key_limit" }, ["limit", "for"])),
  ];
});

answers("#explain", async ({ act, attributes }) => {
  const { decision, steps, ignored = [] } = await call("explain", { action: act.trim(), attributes: parsePairs(attributes) });
  return [
    el("p", badge(decision.allowed ? "ok" : "bad", decision.allowed ? "allowed" : "refused"),
      ` ${decision.reason.replaceAll("_", " ")}${decision.rule ? `, by ${decision.rule}` : ""}`,
      decision.retry_after_ms > 0 && `, for ${span(decision.retry_after_ms)} more`),
    ignored.length > 0 && el("p.error", `Ignored, since the policy does not declare them: ${ignored.join(", ")}`),
    table(["Entry", "Matches", "Why"], steps.map((/** @type {any} */ s) => [s.name, s.matched ? badge("ok", "yes") : badge("off", "no"), s.why])),
  ];
});

$("#cancel").addEventListener("click", () => dialog.close());
$("#shadow-all").addEventListener("click", () => shadow(""));
$("#add-emergency").addEventListener("click", () => {
  change("Add an emergency rule", "It is in force on every node within two seconds.", "controls", { kind: "emergency" }, ["entries", "for"]);
  form.elements.entries.value = 'rules:\n  - name: emergency\n    when: path.startsWith("/expensive/")\n    by: [ip]\n    limit: 10/1m\n';
});
