// The status page. It only reads, and puts the agent's text in the page as text nodes.

const LIVE_MS = 500; // between reads of the drains, which the agent has in memory
const LOOKUP_MS = 5000; // between reads of all providers, which cost a registry lookup
const TIMEOUT_MS = 15000;

const $ = (selector) => document.querySelector(selector);

/** Makes an element from "tag.class" and children. Strings become text; blanks are left out. */
function el(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter(Boolean));
  return node;
}

function toned(node, tone) {
  node.dataset.tone = tone;
  return node;
}

const pill = (word, tone = word) => toned(el("span.pill", word), tone);
const identity = (p) => JSON.stringify([p.name, p.addresses]);
const clock = (time) => new Date(time).toLocaleString([], { dateStyle: "short", timeStyle: "medium" });

function span(ms) {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 120e3) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7200e3 ? `${Math.round(ms / 60e3)} min` : `${(ms / 3600e3).toFixed(1)} h`;
}

/** Counts words: "2 calling, 1 idle". */
function tally(words) {
  return [...new Set(words)].map((word) => `${words.filter((w) => w === word).length} ${word}`).join(", ");
}

function evidence(e = {}) {
  return [e.new_calls && `new calls: ${e.new_calls}`, e.running_calls && `running calls: ${e.running_calls}`]
    .filter(Boolean).join(", ");
}

function table(headings, rows, ifEmpty) {
  if (rows.length === 0) return el("p.dim", ifEmpty);
  return el("table",
    el("thead", el("tr", headings.map((h) => el("th", h)))),
    el("tbody", rows.map((row) => el("tr", row.map((cell) => el("td", cell || el("span.dim", "–")))))));
}

/** Draws phases and each peer's traffic on one time axis, from the agent's clock alone. */
function timeline(p) {
  const phases = p.phases ?? [];
  const peers = p.peers ?? [];
  if (phases.length === 0) return [];
  const origin = Math.min(...phases.map((phase) => Date.parse(phase.started)));
  const start = (phase) => Date.parse(phase.started) - origin;
  const now = Math.max(...phases.map((phase) => start(phase) + phase.elapsed_ms));
  const ahead = Math.max(0, ...p.blockers.map((b) => b.remaining_ms ?? 0));
  const seconds = Math.max(0, ...peers.map((peer) => peer.activity?.length ?? 0));
  // Activity begins once the guard has passed, and the agent keeps its last 120 seconds.
  const guard = phases.find((phase) => phase.name === "guard")?.elapsed_ms ?? 0;
  const first = seconds < 120 ? guard : now - seconds * 1000;
  const total = Math.max(1, now + ahead, first + seconds * 1000);
  const peak = Math.max(1, ...peers.flatMap((peer) => peer.activity ?? []));

  const bar = (spec, tone, from, length, height = 1) => {
    const node = toned(el(spec), tone);
    Object.assign(node.style, { left: `${100 * from / total}%`, width: `${100 * length / total}%`, height: `${100 * height}%` });
    return node;
  };
  const lane = (spec, label, bars, value) => el(spec, el("span", label), el("div.track", bars), el("span", value));

  return [
    el("h3", "Timeline"),
    ...phases.map((phase) => lane("div.lane.phase", phase.name, [
      bar("div.bar", phase.outcome, start(phase), phase.elapsed_ms),
      phase.outcome === "running" && ahead > 0 && bar("div.bar.ahead", "running", now, ahead),
    ], span(phase.elapsed_ms) + (phase.outcome === "done" ? "" : `, ${phase.outcome}`))),
    peers.length > 0 && el("h3", `Calls a second by peer (estimated, peak ${peak})`),
    ...peers.map((peer) => lane("div.lane.peer", el("span.mono", peer.address),
      (peer.activity ?? Array(seconds).fill(0)).map((calls, i) => bar("div.bar", calls > 0 ? "calling" : "done", first + i * 1000, 1000, calls / peak)),
      [`${peer.activity?.at(-1) ?? 0}/s `, pill(peer.kind)])),
    lane("div.lane.axis", "", [0, 1, 2, 3, 4].map((i) => el("span", i ? span(total * i / 4) : "0")), ""),
  ];
}

function drain(p) {
  const subscribers = p.subscribers ?? [];
  const acknowledged = subscribers.filter((s) => s.acknowledged).length;
  const failures = (p.phases ?? []).flatMap((phase) => (phase.failures ?? []).map((f) => `${phase.name}: ${f}`));
  return el("section.card.drain",
    el("header",
      el("h2", p.name), el("span.mono.dim", p.addresses.join(", ")), pill(p.state), p.hold && pill("held"),
      el("span.dim.push", p.since && `since ${clock(p.since)}`, p.by && ` by ${p.by}`)),
    p.reason && el("p.dim.reason", p.reason),
    el("div.columns",
      el("div",
        el("h3", p.blockers.length > 0 ? "Waiting for" : "Verdict"),
        el("ul.verdict",
          p.blockers.map((b) => el("li", pill(b.remaining_ms ? `${span(b.remaining_ms)} left` : b.kind, "waiting"),
            el("div", b.detail, b.fix && el("p.dim", b.fix)))),
          p.state === "drained" && el("li", pill("safe to stop", "done")),
          evidence(p.evidence) && el("li", evidence(p.evidence)),
          failures.map((failure) => el("li", pill("failed"), failure)),
          (p.notes ?? []).map((note) => el("li.dim", note)))),
      el("div",
        el("h3", subscribers.length > 0 ? `Subscribers: ${acknowledged} of ${subscribers.length} acknowledged` : "No subscribers"),
        el("ul.subscribers", subscribers.toSorted((a, b) => a.acknowledged - b.acknowledged).map((s) =>
          el("li", pill(s.acknowledged ? "acknowledged" : "waiting"), el("span", s.name), el("span.dim", s.host, s.proxy && " (proxy)")))))),
    timeline(p));
}

/** Replaces what a part of the page shows, unless it is the same, so that a selection lasts. */
function show(selector, ...nodes) {
  const part = $(selector);
  const next = part.cloneNode();
  next.append(...nodes);
  if (!next.isEqualNode(part)) part.replaceWith(next);
}

function render(offlines, looked, events) {
  const live = new Set(offlines.map(identity));
  const providers = [...offlines, ...looked.filter((p) => p.state === "online" && !live.has(identity(p)))];
  $("#summary").textContent = tally(providers.map((p) => p.state));
  show("#drains", ...offlines.map(drain));
  show("#providers", table(["Provider", "State", "Addresses", "Entries", "Peers", "Subscribers"], providers.map((p) => [
    p.name, pill(p.state), el("span.mono", p.addresses.join(", ")),
    tally(p.entries.map((e) => `${e.layout} ${e.state}`)),
    tally((p.peers ?? []).map((peer) => peer.kind)),
    p.subscribers && String(p.subscribers.length),
  ]), "No registry entry points at this host."));
  show("#history", table(["Time", "Action", "Provider", "By", "Took", "Detail"], events.toReversed().map((e) => [
    clock(e.time), pill(e.action), e.provider, e.by, e.elapsed_ms && span(e.elapsed_ms), e.detail || evidence(e.evidence) || e.reason,
  ]), "Nothing has been taken offline yet."));
}

class Unauthorized extends Error {}

async function get(path) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const body = await response.json();
  if (response.status === 401 || response.status === 403) throw new Unauthorized(token ? body.error : "");
  if (!response.ok) throw new Error(body.error);
  return body;
}

function say(trouble) {
  $("#trouble").textContent = trouble;
  $("#trouble").hidden = !trouble;
}

// The lookup runs beside the live reads, so a registry that hangs does not freeze a drain.
const lookup = { providers: [], trouble: "", states: "", due: 0, running: false };

async function lookUp(offlines) {
  const states = JSON.stringify(offlines.map((p) => [identity(p), p.state]));
  if (lookup.running || (states === lookup.states && performance.now() < lookup.due)) return;
  Object.assign(lookup, { states, running: true });
  try {
    Object.assign(lookup, { providers: (await get("v1/providers")).providers, trouble: "" });
  } catch (error) {
    lookup.trouble = `The list of providers is out of date: ${error.message}`;
  }
  Object.assign(lookup, { running: false, due: performance.now() + LOOKUP_MS });
}

const recent = { events: [], asOf: -1 };

async function poll() {
  try {
    if (!document.hidden) {
      const { providers } = await get("v1/offlines");
      lookUp(providers);
      if (recent.asOf !== lookup.due) Object.assign(recent, { asOf: lookup.due, ...await get("v1/history?limit=10") });
      render(providers, lookup.providers, recent.events);
      say(lookup.trouble);
      Object.assign($("main"), { hidden: lookup.due === 0 && providers.length === 0, className: "" });
      $("#forget").hidden = !sessionStorage.getItem("token");
    }
  } catch (error) {
    if (error instanceof Unauthorized) return askForToken(error.message);
    say(`Cannot read the agent, so what is shown is out of date: ${error.message}`);
    $("main").className = "stale";
  }
  setTimeout(poll, LIVE_MS);
}

function askForToken(trouble) {
  sessionStorage.removeItem("token");
  say(trouble);
  $("#summary").textContent = "";
  $("main").hidden = $("#forget").hidden = true;
  $("#login").hidden = false;
  $("#token").focus();
}

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("#token").value.trim());
  $("#token").value = "";
  $("#login").hidden = true;
  poll();
});
$("#forget").addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});
$("#host").textContent = location.host;
poll();
