
// What every part of the page shares. Text reaches the page only as text nodes, never as markup.

const $ = (id) => document.getElementById(id);
const REPORT = JSON.parse($("data").textContent);
const OUTCOMES = {
  merged: ["✓", "merged"],
  better: ["↑", "better on dev"],
  refuted: ["·", "no gain"],
  failed: ["✕", "failed"],
  pruned: ["⊘", "pruned"],
  running: ["▸", "running"],
  pending: ["○", "untried"],
  baseline: ["◎", "baseline"],
};
// `moment` is how many attempts a replay shows, or null for the run as it stands.
const view = { story: null, nodes: new Map(), chosen: null, moment: null, axis: "attempts" };

/** h("p.note", {title: "..."}, "text", child, [more]). Children that are null or false are skipped. */
function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  return fill(element, ...children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** Fill a section only if it would look different, so that an update leaves focus and selection alone. */
function update(id, ...children) {
  const fresh = h("div", ...children);
  if (fresh.innerHTML !== $(id).innerHTML) fill($(id), ...fresh.childNodes);
}

function number(value, digits = 4) {
  if (value == null) return "–";
  const size = Math.abs(value);
  if (size > 0 && (size < 1e-5 || size >= 1e12)) return value.toExponential(2);
  const rounding = size >= 10 ** digits ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: digits };
  return value.toLocaleString("en", rounding).replace("-", "−");
}

function duration(seconds) {
  if (seconds < 120) return `${number(seconds, 2)} s`;
  if (seconds < 7200) return `${number(seconds / 60, 2)} min`;
  return `${number(seconds / 3600, 2)} h`;
}

const signed = (value) => (value > 0 ? "+" : "") + number(value);
const percent = (share) => `${number(share * 100, 3)}%`;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const dollars = (usd) => `$${usd >= 0.1 ? usd.toFixed(2) : number(usd, 2)}`;
const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
const shortId = (id) => (id.length > 15 ? `${id.slice(0, 4)}…${id.slice(-9)}` : id);
const UNITS = { attempts: number, tokens: compact, usd: dollars, evaluations: number, time: duration };

const badge = (outcome) => h(`span.badge.${outcome}`, OUTCOMES[outcome].join(" "));
const meter = (share, kind = "merged") => h(`span.meter.${kind}`, h("i", { style: `width:${Math.min(100, share * 100)}%` }));
const command = (name) => h("code", `sapwood ${name}`);
const button = (label, onclick) => h("button", { type: "button", onclick }, label);
const table = (head, rows) =>
  h("table", h("thead", h("tr", head.map((cell) => h("th", cell)))), h("tbody", rows.map((row) => h("tr", row.map((cell) => h("td", cell))))));

function nodeLink(id) {
  const node = view.nodes.get(id);
  const onclick = () => {
    choose(id);
    $("explorer").scrollIntoView({ block: "nearest" });
  };
  return h("button.link", { onclick }, h(`span.id.${node.outcome}`, shortId(id)), h("span", node.hypothesis));
}

async function ask(path, query = {}, act = null) {
  const address = new URLSearchParams({ ...Object.fromEntries(new URLSearchParams(location.search)), ...query });
  const reply = await fetch(`${path}?${address}`, act ? { method: "POST", body: JSON.stringify(act) } : {});
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

function toast(message) {
  fill($("toast"), message);
  clearTimeout(toast.timer);
  toast.timer = setTimeout(() => fill($("toast")), 6000);
}
