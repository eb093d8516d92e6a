
// The sections that tell the run's story.

function drawAnswer() {
  const { gain, steps, held_out, notes, warnings, objection } = view.story;
  // The final measurement, if a change was merged and could be measured afresh.
  const measured = steps.length > 0 && gain?.value != null ? gain : null;
  const where = measured && held_out ? `the held-out ${measured.split} split` : "dev, not held out";
  const scores = scoresCompared(measured);
  update("answer",
    objection && h("p.objection", { role: "alert" }, objection),
    h("h2", answerTitle(measured, where)),
    headline(measured, scores),
    h("p.sure", certainty(measured, where)),
    scoreFacts(measured, scores),
    h("div.budget", budgetRows()),
    alarm(),
    notesView(notes.filter((note) => note !== objection), warnings),
  );
}

/** The baseline's score and the best: from the final measurement, or else from the dev curve. */
function scoresCompared(measured) {
  const { baseline, best, curve } = view.story;
  if (measured) return { from: baseline[measured.split], to: best[measured.split] };
  return { from: curve[0]?.[BEST], to: curve.at(-1)?.[BEST] };
}

function answerTitle(measured, where) {
  const { steps, objection } = view.story;
  if (objection || !steps.length) return "Result";
  return measured ? `Gain on ${where}` : `So far, on ${where}`;
}

function headline(measured, { from, to }) {
  const { gain, metric, direction, steps, state, objection } = view.story;
  const higherIsBetter = direction === "maximize";
  if (objection) return lossHeadline(gain, metric, higherIsBetter);
  if (!steps.length) return h("p.headline.baseline", state === "finished" ? "No gain" : "No gain yet");
  const element = measured?.verdict === "proved" ? "p.headline.merged" : "p.headline.baseline";
  if (higherIsBetter) return h(element, signed(measured ? measured.value : to - from), h("small", ` ${metric}`));
  return h(element, number(measured ? measured.value : from - to), h("small", ` lower ${metric}`));
}

function lossHeadline(gain, metric, higherIsBetter) {
  if (gain?.value == null) return h("p.headline.failed", "Failed");
  const way = higherIsBetter ? "lower" : "higher";
  return h("p.headline.failed", "Worse", h("small", ` ${metric} ${way} by ${number(-gain.value)}`));
}

function certainty(measured, where) {
  const { steps, state, objection, claim } = view.story;
  if (measured && objection) return `On ${where}. The gain is ${number(measured.value)}. ${intervalText(measured)}.`;
  if (measured?.low != null && claim) return `${intervalText(measured)}. ${claim}`;
  if (measured) return claim;
  if (state !== "finished") return "The gain is measured when the run ends.";
  return steps.length ? "The gain could not be measured afresh." : "No change cleared the gate.";
}

function intervalText({ low, high, repeats }) {
  if (low != null) return `95% interval ${number(low)} to ${number(high)}`;
  return repeats > 1 ? "The same in every repeat" : "Measured once";
}

function scoreFacts(measured, { from, to }) {
  const { metric, steps, objection } = view.story;
  if (from == null || (objection && !measured)) return null;
  if (!steps.length) return h("dl.facts", fact(`baseline ${metric} on dev`, number(from)));
  const facts = [fact("baseline", number(from)), fact("best", number(to))];
  if (from !== 0) {
    const sign = to > from ? "+" : "";
    facts.push(fact("change", sign + percent((to - from) / Math.abs(from))));
  }
  return h("dl.facts", facts);
}

function alarm() {
  const { state, error } = view.story;
  const resume = [command("resume"), " goes on from here. "];
  // A report has no error, since one may quote held-out data.
  const cause = error ? h("pre", error) : null;
  if (state === "interrupted") return h("p.alarm", "The run was interrupted. ", resume, cause);
  if (state === "failed") return h("p.alarm", "The run failed. ", resume, cause ?? [command("status --json"), " has the cause."]);
  return null;
}

const notesView = (notes, warnings) => h("ul.notes", notes.map((note) => h(warnings.includes(note) ? "li.warning" : "li", note)));

function budgetRows() {
  const { spent, budget, now = spent.seconds } = view.story;
  const used = { attempts: spent.attempts, tokens: spent.tokens, usd: spent.usd, evaluations: spent.evaluations, time: now };
  const shown = Object.entries(used).filter(([name, amount]) => amount || budget[name]);
  return shown.map(([name, amount]) => budgetRow(name, amount, budget[name]));
}

function budgetRow(name, amount, limit) {
  const format = UNITS[name];
  const isCount = ["attempts", "tokens", "evaluations"].includes(name);
  const caption = h("span", h("b", format(amount ?? 0)), limit && ` of ${format(limit)}`, isCount && ` ${name}`);
  return h("div", caption, limit && meter(amount / limit, "baseline"));
}

function stepRow(step) {
  const interval = step.low < step.high ? `${number(step.low)} to ${number(step.high)}` : "none";
  const share = [meter(step.share), h("span.share", `${Math.round(step.share * 100)}%`)];
  return [nodeLink(step.id), signed(step.value), interval, share];
}

function drawSteps() {
  const { steps } = view.story;
  $("changed").hidden = !steps.length;
  if (!steps.length) return;
  update("steps",
    h("div.scroll", table(["Merged step", `Gain on ${steps[0].split}`, "95% interval", "Share"], steps.map(stepRow))),
    h("p.quiet", "Each gain is the gate's estimate against the trunk before that step. All of it is on the branch ", h("code", view.story.branch), "."));
}

function drawLists() {
  const list = (id, title, none, about) => {
    const { ids, count: total } = view.story[id];
    const items = ids.map((each) => h("li", nodeLink(each), about(view.nodes.get(each))));
    update(id, h("h2", title, h("span.quiet", ` · ${number(total)}`)),
      total ? h("ul.list", { tabIndex: 0 }, items, total > ids.length && h("li.quiet", `And ${number(total - ids.length)} more, in the tree.`)) : h("p.empty", none));
  };
  list("lost", "What did not work", "Nothing so far.", (node) =>
    h("p.quiet", badge(node.outcome), node.gain != null && h("b", signed(node.gain)), ` ${node.reason}`, node.insight && h("span.lesson", node.insight)));
  list("untried", "Still untried", "No idea is waiting.", () => null);
}

function drawOutlook() {
  const { funnel, rates, metric } = view.story;
  const kinds = ["pending", "baseline", "better", "merged"];
  const stages = Object.entries(funnel);
  const widest = stages[0][1] || 1;
  const bars = stages.map(([stage, amount], at) => [h("span", stage), meter(amount / widest, kinds[at]), h("span", number(amount))]);
  update("outlook", h("h2", "Would more budget pay?"), h("p.claim", rates.outlook),
    h("dl.facts", fact("T*, attempts that gained", number(rates.gaining)), fact(`r̄, their mean gain in ${metric} on dev`, signed(rates.mean_gain))),
    h("div.bars", bars));
}

function drawResearch() {
  const { research } = view.story;
  $("research").hidden = !research.length;
  update("research", h("h2", "Research", h("span.quiet", " · each quotation was found in its source")),
    h("ul.list", { tabIndex: 0 }, research.map((each) => h("li", h("b", each.title), each.kind === "novelty" && nodeLink(each.node), findingView(each)))));
}

function findingView({ answer, trust, accepted, evidence }) {
  const cite = ({ source, link }) => (link ? h("a", { href: link, target: "_blank", rel: "noopener noreferrer" }, link) : source);
  return [h(accepted ? "p.quiet" : "p.warning", trust), h("p", answer), evidence.map((each) => h("p.citation", h("q", each.quote), h("cite", cite(each))))];
}

/** Each row is [label, spend]. They are ranked by tokens, or by time if the run used no model. */
function spendBars(rows) {
  const seconds = (spend) => spend.busy_seconds || spend.evaluation_seconds;
  const size = (spend) => (view.story.spent.tokens ? spend.tokens : seconds(spend));
  const most = d3.max(rows, ([, spend]) => size(spend)) || 1;
  rows.sort((a, b) => size(b[1]) - size(a[1]));
  return rows.map(([label, spend]) => {
    const amounts = [];
    if (spend.tokens) amounts.push(`${compact(spend.tokens)} tokens`);
    if (spend.usd) amounts.push(dollars(spend.usd));
    if (seconds(spend)) amounts.push(duration(seconds(spend)));
    return [h("span", label), meter(size(spend) / most, "better"), h("span", amounts.join(" · "))];
  });
}

function drawSpend() {
  const { spent, directions, cost } = view.story;
  const approaches = directions.map((each) => [nodeLink(each.id), each]);
  update("spend", h("h2", "Spend"), h("p.claim", `${cost}.`),
    h("div.bars", h("h3", "By role"), spendBars(Object.entries(spent.by_role))),
    approaches.length > 0 && h("div.bars", h("h3", "By direction, the costliest"), spendBars(approaches)));
}

async function drawRuns() {
  const runs = await ask("runs");
  const colours = d3.scale.category10();
  const alike = runs.filter((run) => run.metric === view.story.metric && run.direction === view.story.direction);
  for (const run of alike) run.colour = colours(run.run);
  drawCurves(alike);
  fill($("listed"), table(["Run", "State", "Policy", "Gain", "Merged", "Spent"], runs.map(runRow)));
}

function runRow(run) {
  const token = new URLSearchParams(location.search).get("token");
  const href = `?${new URLSearchParams({ token, run: run.run })}`;
  const dot = h("span", { style: `color:${run.colour ?? "transparent"}` }, "● ");
  const link = h("a", { href, title: run.goal }, dot, run.run);
  const gain = [run.short_answer, notesView(run.notes, run.warnings)];
  return [link, run.state, run.policy, gain, number(run.steps.length), run.cost];
}
