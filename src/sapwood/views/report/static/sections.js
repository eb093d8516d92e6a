
// The sections that tell the run's story.

function drawAnswer() {
  const { gain, baseline, best, metric, direction, steps, held_out, notes, warnings, error, state, objection } = view.story;
  const measured = gain && steps.length > 0;
  const split = measured ? gain.split : "dev";
  const [from, to] = measured ? [baseline[split], best[split]] : [view.story.curve[0]?.[BEST], view.story.curve.at(-1)?.[BEST]];
  const where = measured && held_out ? `the held-out ${split} split` : "dev, not held out";
  const bounds = measured && (gain.low < gain.high ? `95% interval ${number(gain.low)} to ${number(gain.high)}` : gain.repeats > 1 ? "The same in every repeat" : "Measured once");
  const [ended, higher] = [state === "finished", direction === "maximize"];
  update("answer",
    objection && h("p.objection", { role: "alert" }, objection),
    h("h2", objection ? "Result" : measured ? `Gain on ${where}` : steps.length ? `So far, on ${where}` : "Result"),
    objection ? lossHeadline(gain, metric, higher)
      : steps.length
      ? h(`p.headline.${measured && gain.low > 0 ? "merged" : "baseline"}`, (higher ? signed : number)(measured ? gain.value : higher ? to - from : from - to), h("small", `${higher ? "" : " lower"} ${metric}`))
      : h("p.headline.baseline", ended ? "No gain" : "No gain yet"),
    h("p.sure", measured && objection ? `On ${where}. The gain is ${number(gain.value)}. ${bounds}.`
      : measured ? [bounds, gain.low <= 0 && ", which includes no gain at all", "."]
      : !ended ? "The gain is measured when the run ends." : steps.length ? "The gain could not be measured afresh." : "No change cleared the gate."),
    from != null && (measured || !objection) && h("dl.facts",
      fact(steps.length ? "baseline" : `baseline ${metric} on dev`, number(from)),
      steps.length > 0 && [fact("best", number(to)), from !== 0 && fact("change", `${to > from ? "+" : ""}${percent((to - from) / Math.abs(from))}`)]),
    h("div.budget", budgetRows()),
    ["failed", "interrupted"].includes(state) && h("p.alarm", state === "failed" ? "The run failed. " : "The run was interrupted. ",
      command("resume"), " goes on from here. ", error ? h("pre", error) : state === "failed" && [command("status --json"), " has the cause."]),
    notesView(notes.filter((note) => note !== objection), warnings),
  );
}

const lossHeadline = (gain, metric, higherIsBetter) =>
  h("p.headline.failed", gain ? ["Worse", h("small", ` ${metric} ${higherIsBetter ? "lower" : "higher"} by ${number(-gain.value)}`)] : "Failed");

const notesView = (notes, warnings) => h("ul.notes", notes.map((note) => h(warnings.includes(note) ? "li.warning" : "li", note)));

function budgetRows() {
  const { spent, budget, now = spent.seconds } = view.story;
  const used = { attempts: spent.attempts, tokens: spent.tokens, usd: spent.usd, time: now };
  return Object.entries(used).filter(([name, amount]) => amount || budget[name]).map(([name, amount]) =>
    h("div", h("span", h("b", UNITS[name](amount ?? 0)), budget[name] && ` of ${UNITS[name](budget[name])}`, ["attempts", "tokens"].includes(name) && ` ${name}`),
      budget[name] && meter(amount / budget[name], "baseline")));
}

function drawSteps() {
  const { steps } = view.story;
  $("changed").hidden = !steps.length;
  if (!steps.length) return;
  update("steps",
    h("div.scroll", table(["Merged step", `Gain on ${steps[0].split}`, "95% interval", "Share"], steps.map((step) => [
      nodeLink(step.id), signed(step.value), step.low < step.high ? `${number(step.low)} to ${number(step.high)}` : "no spread", [meter(step.share), h("span.share", `${Math.round(step.share * 100)}%`)],
    ]))),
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
  update("outlook", h("h2", "Would more budget pay?"), h("p.claim", rates.outlook),
    h("dl.facts", fact("T*, attempts that gained", number(rates.gaining)), fact(`r̄, their mean gain in ${metric} on dev`, signed(rates.mean_gain))),
    h("div.bars", Object.entries(funnel).map(([stage, amount], at) => [h("span", stage), meter(amount / (funnel.Ideas || 1), kinds[at]), h("span", number(amount))])));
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

function drawSpend() {
  const { spent, directions, cost } = view.story;
  const bars = (rows) => {
    const seconds = (each) => each.busy_seconds || each.evaluation_seconds;
    const size = (each) => (spent.tokens ? each.tokens : seconds(each));
    const most = d3.max(rows, ([, each]) => size(each)) || 1;
    const amounts = (each) => [each.tokens && `${compact(each.tokens)} tokens`, each.usd && dollars(each.usd), seconds(each) && duration(seconds(each))];
    return rows.sort((a, b) => size(b[1]) - size(a[1])).map(([name, each]) => [h("span", name), meter(size(each) / most, "better"), h("span", amounts(each).filter(Boolean).join(" · "))]);
  };
  update("spend", h("h2", "Spend"), h("p.claim", `${cost}.`),
    h("div.bars", h("h3", "By role"), bars(Object.entries(spent.by_role))),
    directions.length > 0 && h("div.bars", h("h3", "By direction, the costliest"), bars(directions.map((each) => [nodeLink(each.id), each]))));
}

async function drawRuns() {
  const runs = await ask("runs");
  const colours = d3.scale.category10();
  const alike = runs.filter((run) => run.metric === view.story.metric && run.direction === view.story.direction);
  for (const run of alike) run.colour = colours(run.run);
  drawCurves(alike);
  const link = (run) => h("a", { href: `?${new URLSearchParams({ token: new URLSearchParams(location.search).get("token"), run: run.run })}`, title: run.goal },
    h("span", { style: `color:${run.colour ?? "transparent"}` }, "● "), run.run);
  fill($("listed"), table(["Run", "State", "Policy", "Gain", "Merged", "Spent"], runs.map((run) => [
    link(run), run.state, run.policy, [run.answer.replace("Gain: ", ""), notesView(run.notes, run.warnings)], number(run.steps.length), run.cost,
  ])));
}
