// Polls the admin API, and plots the differences between its answers. Tenants write the names, notes and logs, so
// all of them are only ever set as text.

/** @typedef {{ bounds: number[], counts: number[] }} Histogram */
/** @typedef {{ number: number, status: string, note: string | null }} Version */
/** @typedef {Record<"requests" | "errors" | "cpu_nanos" | "memory" | "instances", number>} Usage */
/**
 * @typedef {{ tenant: string, name: string, versions: Version[], canary: { percent: number } | null, usage: Usage,
 *   error: string | null, latency: [number, Histogram][] }} App
 */
/** @typedef {{ number: number, time: string, kind: string, component: string, request: string | null, text: string }} Entry */
/** @typedef {Record<"time" | "rate" | "errors" | "cpu" | "p50" | "p99", number>} Sample NaN is "not known". */

const POLL_MS = 1000;
const PATIENCE_MS = 10_000;
const PLOT_MS = 60_000;
const MAX_ENTRIES = 200;
/** Beside those that are serving. */
const MAX_PAST_VERSIONS = 3;
const TOKEN = "hostler-token";

/** @param {string} selector @param {ParentNode} root */
const find = (selector, root = document) => /** @type {HTMLInputElement} */ (root.querySelector(selector));
/** @param {string} tag @param {Partial<HTMLElement>} properties */
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** @param {number} value @param {string} unit */
const amount = (value, unit) =>
  Number.isNaN(value) ? "–" : value.toLocaleString("en", { maximumSignificantDigits: 3 }) + unit;
const perSecond = (/** @type {number} */ value) => amount(value, "/s");
const duration = (/** @type {number} */ seconds) => (seconds < 1 ? amount(seconds * 1000, " ms") : amount(seconds, " s"));

class Refused extends Error {}

/** @param {string} path @param {Record<string, string>} query */
async function get(path, query) {
  const response = await fetch(`v1/${path}?${new URLSearchParams(query)}`, {
    headers: { authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` },
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 401) {
    throw new Refused();
  }
  if (!response.ok) {
    throw new Error((await response.json()).error);
  }
  return response.json();
}

/** The requests between two readings, over all versions. @param {App} before @param {App} after @returns {Histogram} */
function latencyBetween(before, after) {
  const earlier = new Map(before.latency);
  const { bounds, counts } = after.latency[0]?.[1] ?? { bounds: [], counts: [] };
  const added = (/** @type {number} */ bucket) =>
    after.latency.reduce((sum, [version, now]) => sum + Math.max(0, now.counts[bucket] - (earlier.get(version)?.counts[bucket] ?? 0)), 0);
  return { bounds, counts: counts.map((_, bucket) => added(bucket)) };
}

/** As Prometheus estimates it: evenly within a bucket, and never over the last bound. @param {Histogram} histogram @param {number} part */
function quantile({ bounds, counts }, part) {
  let rank = part * counts.reduce((sum, count) => sum + count, 0);
  for (const [bucket, count] of counts.entries()) {
    if (count > 0 && rank <= count) {
      const low = bounds[bucket - 1] ?? 0;
      return low + ((bounds[bucket] ?? low) - low) * (rank / count);
    }
    rank -= count;
  }
  return NaN;
}

/** @param {App} before @param {App} after @param {number} seconds @returns {Omit<Sample, "time">} */
function measure(before, after, seconds) {
  // A count falls only when the server has started again.
  const rate = (/** @type {keyof Usage} */ key) =>
    after.usage[key] < before.usage[key] ? NaN : (after.usage[key] - before.usage[key]) / seconds;
  const latency = latencyBetween(before, after);
  return {
    rate: rate("requests"),
    errors: rate("errors"),
    cpu: rate("cpu_nanos") / 1e9,
    p50: quantile(latency, 0.5),
    p99: quantile(latency, 0.99),
  };
}

/**
 * Draws one line for each key, on a shared scale, with the newest sample at the right.
 * @param {HTMLElement} figure @param {Sample[]} samples @param {(keyof Sample)[]} keys @param {(value: number) => string} format
 */
function plot(figure, samples, keys, format) {
  const peak = Math.max(0, ...samples.flatMap((sample) => keys.map((key) => sample[key] || 0)));
  const newest = samples.at(-1);
  for (const key of keys) {
    const steps = samples.map((sample, index) => {
      const point = `${100 - (100 * ((newest?.time ?? 0) - sample.time)) / PLOT_MS} ${100 - (100 * sample[key]) / (peak || 1)}`;
      // A line of no length is a dot, so a sample between two gaps still shows.
      return Number.isNaN(sample[key]) ? "" : Number.isNaN(samples[index - 1]?.[key] ?? NaN) ? `M${point}h0` : `L${point}`;
    });
    find(`path.${key}`, figure).setAttribute("d", steps.join(""));
    find(`output.${key}`, figure).textContent = format(newest?.[key] ?? NaN);
  }
  find("small", figure).textContent = `Last minute${peak ? `, peak ${format(peak)}` : ""}`;
}

/** Newest first. @param {App} app */
function badges({ versions, canary }) {
  let past = 0;
  return [...versions]
    .sort((one, other) => other.number - one.number)
    .filter(({ status }) => status === "live" || status === "canary" || past++ < MAX_PAST_VERSIONS)
    .map(({ number, status, note }) => {
      const share = status === "canary" && canary ? ` ${canary.percent}%` : "";
      return element("li", { className: status, textContent: `v${number} ${status}${share}`, title: note ?? "" });
    });
}

/** @param {Entry} entry */
function logLine({ time, kind, component, request, text }) {
  const line = element("li", { className: kind === "fault" ? "fault" : "", title: request ? `Request ${request}` : "" });
  line.append(element("span", { textContent: `${new Date(time).toLocaleTimeString("en-GB")} ${component} ${kind} ` }), text);
  return line;
}

/** One app. Its elements last from poll to poll, and so do the focus and the log's scroll position. */
class Card {
  root = /** @type {HTMLElement} */ (find("article", /** @type {HTMLTemplateElement} */ (document.querySelector("#app")).content).cloneNode(true));
  log = find(".log", this.root);
  /** @type {Sample[]} */
  samples = [];
  lastEntry = 0;

  /** @param {string} id @param {App} app @param {number} time */
  constructor(id, app, time) {
    this.app = app;
    this.time = time;
    this.root.ariaLabel = find("h2", this.root).textContent = id;
    find("button", this.root).onclick = () => choose(chosen === this ? undefined : this);
  }

  /** @param {App} app @param {number} time */
  update(app, time) {
    if (time > this.time) {
      const sample = { time, ...measure(this.app, app, (time - this.time) / 1000) };
      this.samples = [...this.samples.filter((old) => time - old.time <= PLOT_MS), sample];
    }
    Object.assign(this, { app, time });

    const [requests, latency, errors] = this.root.querySelectorAll("figure");
    plot(requests, this.samples, ["rate"], perSecond);
    plot(latency, this.samples, ["p50", "p99"], duration);
    plot(errors, this.samples, ["errors"], perSecond);
    const texts = {
      "p.fault": app.error ?? "",
      ".cpu": amount(Math.round(1000 * (this.samples.at(-1)?.cpu ?? NaN)) / 10, "% of a core"),
      ".memory": amount(app.usage.memory / 2 ** 20, " MiB"),
      ".instances": app.usage.instances.toLocaleString("en"),
      ".requests": app.usage.requests.toLocaleString("en"),
      ".failures": app.usage.errors.toLocaleString("en"),
    };
    Object.entries(texts).forEach(([selector, text]) => (find(selector, this.root).textContent = text));
    find(".versions", this.root).replaceChildren(...badges(app));
  }

  /** @param {boolean} isShown */
  showLog(isShown) {
    this.log.hidden = !isShown;
    find("button", this.root).ariaExpanded = String(isShown);
  }

  async readLog() {
    const { log, app, lastEntry } = this;
    /** @type {Entry[]} */
    const entries = await get(`apps/${encodeURIComponent(app.name)}/logs`, { tenant: app.tenant, after: String(lastEntry) });
    const isAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 4;
    if (lastEntry === 0) {
      log.replaceChildren();
    }
    this.lastEntry = entries.at(-1)?.number ?? lastEntry;
    log.append(...entries.slice(-MAX_ENTRIES).map(logLine));
    [...log.children].slice(0, Math.max(log.children.length - MAX_ENTRIES, 0)).forEach((line) => line.remove());
    if (isAtEnd) {
      log.scrollTop = log.scrollHeight;
    }
  }
}

/** @type {Map<string, Card>} */
let cards = new Map();
/** Whose log is open. @type {Card | undefined} */
let chosen;

/** @param {Card | undefined} card */
function choose(card) {
  chosen?.showLog(false);
  chosen = card;
  chosen?.showLog(true);
}

/** @param {App[]} apps */
function showApps(apps) {
  const time = performance.now();
  const [known, list] = [cards, find("#apps")];
  cards = new Map();
  for (const app of apps) {
    const id = app.tenant === "default" ? app.name : `${app.tenant}/${app.name}`;
    const card = known.get(id) ?? new Card(id, app, time);
    card.update(app, time);
    cards.set(id, card);
  }
  known.forEach((card, id) => cards.has(id) || card.root.remove());
  // By name and not by load, so that a card stays where the reader left it.
  [...cards].sort(([one], [other]) => one.localeCompare(other)).forEach(([, { root }], index) => {
    if (list.children[index] !== root) {
      list.insertBefore(root, list.children[index] ?? null);
    }
  });
  if (!chosen?.root.isConnected) {
    choose(undefined);
  }
}

/** @param {string} text */
function showState(text, isBad = false) {
  Object.assign(find("#state"), { textContent: text, className: isBad ? "bad" : "" });
  find("#apps").className = isBad ? "stale" : "";
}

/** @param {string | null} token */
function setToken(token) {
  if (token) {
    sessionStorage.setItem(TOKEN, token);
  } else {
    sessionStorage.removeItem(TOKEN);
  }
  find("#entry").hidden = Boolean(token);
  find("#tools").hidden = !token;
  find("#token").value = "";
  showApps([]);
  showState(token ? "Loading…" : "");
}

async function refresh() {
  const token = sessionStorage.getItem(TOKEN);
  // An answer for a token that has since been forgotten is not shown.
  const isCurrent = () => token === sessionStorage.getItem(TOKEN);
  try {
    const { matching, apps } = await get("status", { name: find("#filter").value.trim() });
    if (isCurrent()) {
      showApps(apps);
      showState(matching > apps.length ? `The busiest ${apps.length} of ${matching} apps` : `${matching} app${matching === 1 ? "" : "s"}`);
      await chosen?.readLog();
    }
  } catch (error) {
    if (isCurrent() && error instanceof Refused) {
      setToken(null);
      showState("The server does not accept that token.", true);
    } else if (isCurrent()) {
      showState(`These figures are old. Trying again after: ${/** @type {Error} */ (error).message}`, true);
      // A server that has started again numbers its entries from 1.
      cards.forEach((card) => (card.lastEntry = 0));
    }
  }
}

find("#entry").onsubmit = (event) => {
  event.preventDefault();
  setToken(find("#token").value.trim());
};
find("#forget").onclick = () => setToken(null);
setToken(sessionStorage.getItem(TOKEN));

for (;;) {
  if (sessionStorage.getItem(TOKEN)) {
    await refresh();
  }
  await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}
