
// The plots, drawn with D3.

const COLUMN = { attempts: 1, tokens: 2, usd: 3, time: 4 };
const BEST = 5;
const MAX_DOTS = 600;

/** An empty plot that fills `box`, with axes that cover these values. `rows` makes y a list of names. */
function plot(box, { xs, ys, rows, format = number, label, whole, height = box.clientHeight }) {
  const width = box.clientWidth;
  const padded = (values) => {
    const [low, high] = d3.extent(values);
    const pad = (high - low) * 0.07 || Math.abs(high) * 0.05 || 1;
    return [low - pad, high + pad];
  };
  const y = rows ? d3.scale.ordinal().domain(rows).rangePoints([0, height - 26], 1) : d3.scale.linear().domain(padded(ys)).range([height - 26, 8]);
  const yText = rows ? String : (value) => number(value, 7);
  const left = 14 + 6.6 * d3.max(rows ?? y.ticks(4), (tick) => yText(tick).length);
  const x = d3.scale.linear().domain(rows ? padded(xs) : [d3.min(xs), d3.max(xs) || 1]).range([left + 8, width - 20]);
  const svg = d3.select(fill(box)).append("svg").attr({ width, height, role: "img", "aria-label": label });
  const ticks = x.ticks(Math.max(2, width / 110)).filter((tick) => !whole || Number.isInteger(tick));
  const axis = (scale, orient) => d3.svg.axis().scale(scale).orient(orient).tickPadding(8);
  svg.append("g").attr("transform", `translate(0,${height - 24})`).call(axis(x, "bottom").tickValues(ticks).tickSize(0).tickFormat((tick) => format(tick)));
  svg.append("g").attr("transform", `translate(${left},0)`).call(axis(y, "left").ticks(4).tickSize(left + 12 - width).tickFormat(yText));
  const dots = (points, radius = 4) => {
    const marks = svg.append("g").selectAll("circle").data(points).enter().append("circle");
    marks.attr({ class: (p) => `dot ${p.kind}`, cx: (p) => x(p.x), cy: (p) => y(p.y), r: (p) => p.radius ?? radius });
    marks.append("title").text((p) => p.title);
    return marks;
  };
  const line = (points, kind, interpolate = "linear") =>
    svg.append("path").attr({ class: `line ${kind}`, d: d3.svg.line().interpolate(interpolate)(points.map(([a, b]) => [x(a), y(b)])) });
  return { svg, x, y, dots, line };
}

function drawCurve() {
  const { curve, direction, metric } = view.story;
  const column = COLUMN[view.axis];
  const axes = Object.keys(COLUMN).filter((axis) => axis === "attempts" || curve.at(-1)?.[COLUMN[axis]]);
  const pick = (axis) => {
    view.axis = axis;
    drawCurve();
    $("axes").querySelector("[aria-pressed=true]").focus();
    if ($("runs").open) drawRuns();
  };
  update("measure", `Best merged ${metric} on dev`, h("span.quiet", ` · ${direction === "maximize" ? "higher" : "lower"} is better`));
  update("axes", axes.map((axis) => h("button", { ariaPressed: axis === view.axis, onclick: () => pick(axis) }, axis === "usd" ? "dollars" : axis)));
  if (!curve.length) return fill($("curve"), h("p.empty", "The baseline has no score yet."));
  const bests = curve.map((point) => point[BEST]);
  const tried = curve.map((point, at) => ({ at, x: point[column], node: view.nodes.get(point[0]) })).filter((p) => p.node.dev != null);
  // One ruinous attempt must not flatten the curve: those far behind are pinned to the edge.
  const [low, high] = d3.extent(bests);
  const reach = 1.2 * (high - low) || Infinity;
  const pinned = (dev) => (direction === "maximize" ? Math.max(dev, low - reach) : Math.min(dev, high + reach));
  const label = `Best ${metric} on dev against ${view.axis}`;
  const { svg, y, dots, line } = plot($("curve"), {
    xs: curve.map((point) => point[column]), ys: [...bests, ...tried.map((p) => pinned(p.node.dev))],
    format: UNITS[view.axis], whole: view.axis === "attempts", label,
  });
  const shown = curve.slice(0, (view.moment ?? Infinity) + 1).map((point) => [point[column], point[BEST]]);
  line([[0, bests[0]], [curve.at(-1)[column], bests[0]]], "baseline");
  const steps = line(shown, "merged", "step-after");
  svg.insert("path", ".line").attr({ class: "gained", d: `${steps.attr("d")}V${y(bests[0])}Z` });
  const every = Math.ceil(tried.length / MAX_DOTS);
  const points = tried.filter((p) => p.at < shown.length && (p.at % every === 0 || p.node.outcome === "merged")).map(({ x, node }) => ({
    x, y: pinned(node.dev), id: node.id, radius: (node.outcome === "merged" ? 5.5 : 4) / (every > 1 ? 1.6 : 1),
    kind: node.outcome + (pinned(node.dev) === node.dev ? "" : " beyond"),
    title: `${node.id}: ${number(node.dev, 6)}${pinned(node.dev) === node.dev ? "" : " (off the scale)"}\n${node.hypothesis}`,
  }));
  dots(points).style({ cursor: "pointer", "stroke-width": points.length > 100 ? 0.3 : null }).on("click", (p) => nodeLink(p.id).click());
}

/** A gain with its interval, against zero. */
function drawInterval(box, gain) {
  const { dots, line, svg, x } = plot(box, { xs: [0, gain.low, gain.high], rows: ["gain"], label: "The gain and its 95% interval" });
  const kind = gain.low > 0 ? "merged" : "refuted";
  svg.append("line").attr({ class: "line baseline", x1: x(0), x2: x(0), y2: box.clientHeight - 24 });
  line([[gain.low, "gain"], [gain.high, "gain"]], `${kind} interval`);
  dots([{ x: gain.value, y: "gain", kind, title: signed(gain.value) }], 5.5);
}

/** Each score that the gate took, side by side. */
function drawTrial(box, scores) {
  const kinds = { trunk: "baseline", candidate: "better" };
  const points = Object.entries(scores).flatMap(([y, values]) => values.map((x) => ({ x, y, kind: kinds[y], title: number(x, 6) })));
  plot(box, { xs: points.map((p) => p.x), rows: Object.keys(kinds), label: "The gate's scores" }).dots(points, 5);
}

function drawRounds(box, start, rounds) {
  const points = [start, ...rounds.map((round) => round.dev)].map((y, x) => ({ x, y, kind: x ? "better" : "baseline", title: number(y, 6) }));
  const scored = points.filter((p) => p.y != null);
  const { dots, line } = plot(box, { xs: [0, rounds.length], ys: scored.map((p) => p.y), whole: true, format: (x) => x || "start", label: "Dev score by round" });
  line(scored.map((p) => [p.x, p.y]), "better");
  dots(scored);
}

/** The runs that share this one's metric, on one pair of axes. */
function drawCurves(runs) {
  const column = COLUMN[view.axis];
  const points = runs.flatMap((run) => run.curve);
  if (!points.length) return fill($("curves"), h("p.empty", "No run has a score yet."));
  const label = `Each run's best score on dev against ${view.axis}`;
  update("compared", `${label}.`);
  const { line, dots } = plot($("curves"), { xs: points.map((p) => p[column]), ys: points.map((p) => p[BEST]), format: UNITS[view.axis], whole: column === 1, label });
  for (const run of runs) line(run.curve.map((p) => [p[column], p[BEST]]), "", "step-after").style("stroke", run.colour);
  dots(runs.flatMap((run) => run.curve.slice(-1).map((p) => ({ x: p[column], y: p[BEST], kind: "end", title: run.run, run }))), 5).style("fill", (p) => p.run.colour);
}
