// Polls the server, and draws the lists and tables.
import { Unauthorized, call, hasToken, setToken } from "./api.js";
import { $, badge, button, count, el, fill, rate, span, table } from "./dom.js";
import { change, lookUp } from "./forms.js";
import { drawEntries, drawTraffic } from "./rules.js";

/** @type {(state: any, time: string) => number} */
const since = (state, time) => Date.parse(state.now) - Date.parse(time);

/** @param {any} state */
function drawNotices(state) {
  /** @type {(tone: string, title: string, text: string) => HTMLElement} */
  const notice = (tone, title, text) => el(`p.notice.${tone}`, el("b", title), text);
  /** @type {{nodes: any[], entries: any[], controls: any[]}} */
  const { nodes, entries, controls } = state;
  const off = entries.filter((e) => e.mode === "off").map((e) => e.name);
  const versions = new Set(nodes.map((n) => n.policy));
  const disputed = Object.entries(state.disagreements).filter(([, n]) => n > 0).map(([name, n]) => `${name} (${count(n)})`).sort();
  const everything = controls.find((c) => c.kind === "shadow" && !c.rule);
  fill($("#notices"),
    state.store.problem && notice("bad", "The store is degraded.", state.store.problem),
    ...nodes.filter((n) => n.reload_error).slice(0, 3).map((n) => notice("bad", `${n.name} could not reload its policy.`, n.reload_error)),
    everything && notice("bad", "Everything is in shadow.", `Limits return in ${span(-since(state, everything.expires))}. Reason: ${everything.reason}`),
    state.candidate?.reload_error && notice("warn", "The candidate was not reloaded.", state.candidate.reload_error),
    versions.size > 1 && notice("warn", "Nodes differ.", `They run ${versions.size} versions of the policy.`),
    disputed.length > 0 && notice("warn", "The application and the limiter disagree on who is calling.", `On this node since it started: ${disputed.join(", ")}`),
    off.length > 0 && notice("warn", off.length > 1 ? `${off.length} rules are off.` : "A rule is off.", `Neither counting nor refusing: ${off.slice(0, 10).join(", ")}${off.length > 10 ? ", …" : ""}`),
    controls.length > 0 && notice("ok", controls.length > 1 ? `${controls.length} controls are in force.` : "A control is in force.", `The latest: ${controls.at(-1).effect}`));
}

/**
 * A list of keys, each with a bar. A key of the policy's own rules can be looked up.
 * @param {any} state @param {string} id @param {string} tone
 * @param {{rule?: string, key: string, count: number}[]} rows @param {string} empty @param {boolean} [estimated]
 */
function drawRanks(state, id, tone, rows, empty, estimated) {
  fill($(id), rows.length === 0 && el("p.empty", empty), ...rows.map(({ rule, key, count: n }) => {
    const text = el("code", key || (rule ? "everybody" : "no path"));
    const entry = state.entries.find((/** @type {any} */ e) => e.name === rule && e.kind === "rule");
    const own = entry && !entry.foreign;
    const rehearsed = id === "#over" && entry?.mode === "shadow";
    const bar = el("div.bar");
    bar.style.width = `${(100 * n) / rows[0].count}%`;
    return el(`div.rank.${rehearsed ? "would_refuse" : tone}`,
      el("div", rule && own ? button("key", text, `Look up ${key} under ${rule}`, () => lookUp(rule, key)) : text, rule && el("span.soft", rehearsed ? `${rule}, in shadow` : rule)),
      el("span", (estimated ? "≈ " : "") + count(n)), bar);
  }));
}

/** @param {any} state */
function drawKeys(state) {
  const { top } = state;
  const rows = (/** @type {any[]} */ list) => list.map((e) => ({ ...e.key, count: e.count }));
  drawRanks(state, "#over", "refused", rows(top.over), "No key has been over a limit.", top.sampled);
  drawRanks(state, "#busiest", "allowed", rows(top.busiest), "No rule has counted a request.", top.sampled);
  drawRanks(state, "#uncovered", "uncovered", rows(top.uncovered), "An enforcing rule judged every request.", top.sampled);
  $("#keys-note").textContent = `Requests in the last ${span(since(state, top.since))}. ` +
    (top.sampled ? `Estimated from a sample, now 1 request in ${count(top.one_in)}.` : "Not sampled at this load.");
}

/** @param {any} state */
function drawControls(state) {
  fill($("#control-list"), table(["Effect", "Reason", "#Ends in", "#Control"], state.controls.map((/** @type {any} */ c) => {
    const summary = el("summary", "YAML for the policy file");
    summary.setAttribute("aria-label", `YAML for control ${c.id}`);
    return [
      el("div", c.effect, c.problem && el("p.error", `No effect on this node: ${c.problem}`), el("details", summary, el("pre", c.yaml))),
      c.reason, span(-since(state, c.expires)),
      el("span", el("code.soft", c.id), " ", button("small", "End", `End control ${c.id}`, () => change(`End control ${c.id}`, `At present ${c.effect}.`, "controls/remove", { id: c.id }))),
    ];
  }), "No control is in force: the policy file alone decides."));
}

/** @param {any} state */
function drawCandidate(state) {
  $("#candidate").hidden = $("#candidate-link").hidden = !state.candidate;
  if (!state.candidate) return;
  const c = state.candidate.summary;
  /** @type {Record<string, [string, string]>} */
  const verdicts = { pass: ["ok", "same"], fail: ["bad", "differs"], too_few: ["off", "too few to tell"] };
  const pair = (/** @type {number} */ a, /** @type {number} */ b) => `${count(a)} → ${count(b)}`;
  $("#candidate-note").textContent = `${c.old.version} → ${c.new.version}, on ${count(c.requests)} requests in ${span(since(state, state.candidate.since))}. ` +
    `It would newly refuse ${count(c.newly_refused.requests)} and newly admit ${count(c.newly_admitted.requests)}.`;
  fill($("#comparison"), table(["Rule", "#Matched", "#Refused", "#Ratio", `Gate (${c.gate.low} to ${c.gate.high})`, "Why"], c.rules.map((/** @type {any} */ r) => [
    r.name, pair(r.old.matched, r.new.matched),
    r.shadow ? `${pair(r.old.would_refuse, r.new.would_refuse)} in shadow` : pair(r.old.refused, r.new.refused),
    r.ratio?.toFixed(2) ?? "–", badge(...verdicts[r.verdict]), el("span.soft", r.note),
  ])));
  const rows = (/** @type {any} */ flips) => flips.keys.slice(0, 5).map((/** @type {any} */ k) => ({ ...k, count: k.requests }));
  drawRanks(state, "#newly-refused", "refused", rows(c.newly_refused), "Nobody.");
  drawRanks(state, "#newly-admitted", "allowed", rows(c.newly_admitted), "Nobody.");
}

/** @param {any} state */
function drawFleet(state) {
  const { store, nodes } = state;
  fill($("#nodes"),
    table(["Node", "Policy", "Reload", "#Controls", "#Allowed/s", "#Refused/s", "#Up for"], nodes.map((/** @type {any} */ n) => [
      el("span", n.name, n.self && el("span.soft", " this node")), el("code", n.policy),
      n.reload_error ? el("p.error", n.reload_error) : badge("ok", `loaded ${span(since(state, n.loaded))} ago`),
      count(n.controls), rate(n.rates.allowed), rate(n.rates.refused), span(since(state, n.started)),
    ])),
    state.nodes_error && el("p.error", `The other nodes are unknown: ${state.nodes_error}`),
    !store.shared && el("p.empty", "The store is in memory, so this node is the whole fleet."));
  fill($("#store-state"), badge(store.problem ? "bad" : "ok", store.problem ? "degraded" : "healthy"));
  fill($("#store"), table(["Kind", `#${store.kind}`], store.facts));
  fill($("#tables"), ...state.tables.map((/** @type {any} */ t) => el("section.card",
    el("div.head", el("h2", t.title), t.fleet ? el("span.scope.fleet", "fleet") : el("span.scope", "this node"), el("p", t.note)),
    table(t.columns.map((/** @type {string} */ name, /** @type {number} */ i) => (i > 0 ? `#${name}` : name)), t.rows))));
}

/** @param {any} state */
function draw(state) {
  $("#identity").textContent = `${state.nodes[0].name} · policy ${state.nodes[0].policy}`;
  const select = $("#lookup select");
  const chosen = select.value;
  fill(select, ...state.entries.filter((/** @type {any} */ e) => e.kind === "rule" && !e.foreign).map((/** @type {any} */ e) => el("option", e.name)));
  if (chosen && select.value !== chosen) select.value = chosen;
  for (const part of [drawNotices, drawTraffic, drawEntries, drawKeys, drawControls, drawCandidate, drawFleet]) part(state);
}

/** @param {string} tone @param {string} text */
function setStatus(tone, text) {
  const live = $("#live");
  live.className = `badge ${tone}`;
  if (live.textContent !== text) live.textContent = text;
  $("main").classList.toggle("stale", tone !== "ok");
}

async function poll() {
  setStatus(...await refresh());
  if (!$("#login").hidden) return;
  const next = () => (document.hidden ? document.addEventListener("visibilitychange", poll, { once: true }) : poll());
  setTimeout(next, 1000);
}

/** @returns {Promise<[string, string]>} */
async function refresh() {
  try {
    const state = await call("state");
    $("main").hidden = false;
    draw(state);
    return ["ok", "live"];
  } catch (error) {
    if (!(error instanceof Unauthorized)) {
      console.error(error);
      return ["bad", "no answer"];
    }
    $("main").hidden = true;
    $("#login").hidden = false;
    $("#login .error").textContent = hasToken() ? "That is not the token." : "";
    $("#login input").focus();
    return ["warn", "locked"];
  }
}

$("#login").addEventListener("submit", (/** @type {Event} */ event) => {
  event.preventDefault();
  setToken($("#login input").value.trim());
  $("#login").reset();
  $("#login").hidden = true;
  poll();
});

poll();
