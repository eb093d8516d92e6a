
// The panel of the chosen node.

function choose(id) {
  view.chosen = id;
  reveal(id);
  drawPanel();
}

async function drawPanel() {
  const node = view.nodes.get(view.chosen);
  const detail = REPORT ? REPORT.panels[node.id] : await ask("node", { id: node.id }).catch((error) => toast(error.message));
  const novelty = view.story.research.findLast((each) => each.kind === "novelty" && each.node === node.id);
  const drawn = JSON.stringify([node.id, detail, novelty, isLive(), view.story.awaiting, $("panel").clientWidth]);
  if (node.id !== view.chosen || drawn === drawPanel.drawn) return;
  const same = $("panel").dataset.id === node.id;
  const opened = same ? [...$("panel").querySelectorAll("details")].map((each) => each.open) : [];
  const scrolled = same ? $("panel").scrollTop : 0;
  const typing = document.activeElement.matches("#panel input");
  const { hypothesis, insight, reason } = detail ?? node;
  const part = (title, ...body) => body[0] && [h("h3", title), body];
  const [trial, interval, rounds] = [h("div.plot.trial"), h("div.plot.gain"), h("div.plot.rounds")];
  const { gate, review, spent } = detail ?? {};
  fill($("panel"),
    h("div.bar", h("h2", node.parent ? `Node ${shortId(node.id)}` : "The root"), badge(node.outcome)),
    h("p.claim", hypothesis),
    nodeActions(node),
    node.dev != null && h("dl.facts",
      fact("dev", number(node.dev)),
      node.gain != null && fact("gain on its start", signed(node.gain)),
      !!(node.parent && detail) && fact("prior", detail.prior.toFixed(2))),
    part("Verdict", reason && h("p", reason)),
    part("Insight", insight && h("p.insight", insight)),
    part(`The gate, on ${gate?.split}`, gate && h("p.quiet", gate.note), gate?.gain && [trial, gate.gain.low < gate.gain.high && interval]),
    part("Review", review && h("p", `${review.approved ? "Approved" : "Refused"}. ${review.reason}`)),
    part("Novelty", novelty && findingView(novelty)),
    detail ? [
      part("Diff", detail.diff.files.length > 0 && diffView(detail.diff)),
      part("Plan", Object.keys(detail.plan).length > 0 && planView(detail.plan, detail.parent_plan)),
      part("Rationale", detail.rationale && h("p", detail.rationale)),
      part("Rounds", detail.rounds.length > 0 && rounds, detail.rounds.map((round, at) => round.failure && h("p.quiet", `Round ${at + 1}: ${round.failure}`))),
      part("The executor's summary", detail.summary && h("p", detail.summary)),
      part("Left out of the commit", detail.left_out.length > 0 && h("p", detail.left_out.join(", "))),
      part("Cost", h("p", costText(spent))),
      part("Transcripts", detail.transcripts?.length > 0 && detail.transcripts.map(transcriptView)),
    ] : null,
    !!REPORT && !detail?.transcripts && h("p.empty", `To keep this file small, this node's ${detail ? "transcripts are" : "plan, diff and transcripts are"} left out. `, command("ui"), " has them."),
  );
  if (typing) $("panel").querySelector("input")?.focus();
  if (trial.isConnected) drawTrial(trial, gate.scores);
  if (interval.isConnected) drawInterval(interval, gate.gain);
  if (rounds.isConnected) drawRounds(rounds, detail.start_dev, detail.rounds);
  $("panel").querySelectorAll("details").forEach((each, at) => (each.open = opened[at] ?? each.open));
  drawPanel.drawn = drawn;
  $("panel").dataset.id = node.id;
  $("panel").scrollTop = scrolled;
}

function costText(spent) {
  const parts = [count(spent.tokens, "token")];
  if (spent.usd) parts.push(dollars(spent.usd));
  parts.push(count(spent.evaluations, "evaluation"), duration(spent.busy_seconds));
  return parts.join(" · ");
}

const fact = (name, ...value) => h("div", h("dt", name), h("dd", value));

function planChange(name, plan, parent) {
  if (!(name in plan)) return "dropped";
  if (!(name in parent)) return "new";
  return plan[name] === parent[name] ? "as its parent's" : "changed";
}

function planView(plan, parent) {
  const compared = Object.keys(parent).length > 0;
  return Object.keys({ ...plan, ...parent }).map((name) => {
    const change = planChange(name, plan, parent);
    return h("div.plan",
      (compared || name !== "plan") && h("h4", name.replaceAll("_", " "), compared && h("span.quiet", ` · ${change}`)),
      name in plan && h("p", plan[name]),
      name in parent && plan[name] !== parent[name] && h("p.before", `Its parent's: ${parent[name]}`));
  });
}

function diffView({ files, cut }) {
  const kinds = { "+": "added", "-": "removed", "@": "hunk", " ": "same" };
  const row = ([sign, line, spans]) =>
    h(`div.${kinds[sign]}`, h("span.gutter", `${line ?? ""} ${sign === "@" ? " " : sign}`), h("code", spans.map(([style, text]) => (style ? h(`span.${style}`, text) : text))));
  return [
    files.map((file) => h("details.diff", { open: true }, h("summary", file.path), h("div.scroll", h("div.rows", file.rows.map(row))))),
    cut > 0 && h("p.empty", `${count(cut, "more line")} not shown. `, h("code", "git diff"), " has them."),
  ];
}

/** The messages are built when it is first opened, since a conversation can be long. */
function transcriptView({ role, messages }) {
  const message = (each) => h("div.message", h("h4", each.role), each.content && h("pre", each.content),
    each.tool_calls?.map((call) => h("pre.call", `${call.function.name}(${call.function.arguments})`)));
  const ontoggle = ({ target }) => target.children.length > 1 || target.append(h("div", messages.map(message)));
  return h("details.transcript", { ontoggle }, h("summary", `${role}, ${count(messages.length, "message")}`));
}
