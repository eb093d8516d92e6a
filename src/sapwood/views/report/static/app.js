
// Puts the parts together: takes each new story, replays it, and asks the server for the next.

function tell(story) {
  const first = !view.story;
  view.story = story;
  view.nodes = new Map(story.nodes.map((node) => [node.id, Object.assign(node, { below: [] })]));
  for (const node of story.nodes) view.nodes.get(node.parent)?.below.push(node);
  const state = story.paused ? "paused" : story.state;
  document.title = `${state} · ${story.goal.slice(0, 60)} · Sapwood`;
  update("goal", story.goal);
  update("run", h("code", story.run), h(`span.badge.${{ finished: "merged", failed: "failed" }[state] ?? "running"}`, state), story.why && h("span.quiet", `as ${story.why}`));
  update("foot", `Started ${story.created.slice(0, 16).replace("T", " at ")} UTC. Of held-out data, only scores are shown.`,
    REPORT?.left_out > 0 && [` To keep this file small, ${number(REPORT.left_out)} of the nodes are not in full. `, command("ui"), " has them."]);
  for (const draw of [drawAnswer, drawSteering, drawSteps, drawLists, drawOutlook, drawResearch, drawSpend]) draw();
  if (first) {
    view.chosen = story.best.node;
    foldQuietBranches();
  }
  layOutTree();
  // A growing tree stays in sight until its reader takes hold of it.
  if (!view.held) fitTree(0.8);
  searchTree();
  replay(view.moment);
  drawPanel();
  if ($("change").dataset.commit !== story.best.commit) drawChange();
}

async function drawChange() {
  if (!$("change").open) return;
  $("change").dataset.commit = view.story.best.commit;
  fill($("change").lastChild, diffView(REPORT?.change ?? (await ask("change"))));
}

function replay(moment) {
  const last = Math.max(0, view.story.curve.length - 1);
  view.moment = moment == null || moment >= last ? null : moment;
  Object.assign($("moment"), { max: last, value: view.moment ?? last });
  fill($("when"), view.moment == null ? `all ${count(last, "attempt")}` : `attempt ${moment}, ${duration(view.story.curve[moment][COLUMN.time])} in`);
  if (view.moment == null) stopReplay();
  drawCurve();
  drawTree();
}

function stopReplay() {
  replay.timer = clearInterval(replay.timer);
  update("play", "Replay");
}

async function poll() {
  const began = performance.now();
  try {
    const news = await ask("story", { since: view.story?.version ?? "" });
    if (news.nodes) {
      tell(news);
    } else {
      view.story.now = news.now;
      drawAnswer();
    }
  } catch (error) {
    toast(error instanceof TypeError ? "The dashboard's server has gone. `sapwood ui` starts another." : error.message);
    console.warn(error);
  }
  // A large run is asked less often, so that watching never takes much from the search.
  setTimeout(poll, Math.max(1000, 5 * (performance.now() - began)));
}

$("play").onclick = () => {
  if (replay.timer) return stopReplay();
  const attempts = view.story.curve.length;
  replay.timer = setInterval(() => replay(view.moment + Math.ceil(attempts / 100)), Math.max(100, Math.min(600, 8000 / attempts)));
  update("play", "Hold");
  replay(view.moment ?? 0);
};
$("moment").oninput = () => {
  stopReplay();
  replay($("moment").valueAsNumber);
};
$("change").ontoggle = drawChange;
$("runs").ontoggle = () => $("runs").open && drawRuns();
$("theme").onclick = () => {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = dark ? "light" : "dark";
};
for (const kind of ["pointerdown", "keydown"]) $("map").addEventListener(kind, () => (view.held = true));
// A plain wheel scrolls the page, or the tree would trap it.
$("map").addEventListener("wheel", (event) => {
  if (event.ctrlKey || event.metaKey) view.held = true;
  else event.stopPropagation();
}, { capture: true, passive: true });
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  $("search").focus();
});
addEventListener("resize", () => view.story && tell(view.story));

fill($("legend"), Object.keys(OUTCOMES).slice(0, -1).map(badge), h("span.quiet", "Drag to pan, Ctrl and scroll to zoom"));
document.body.classList.add(REPORT ? "report" : "dashboard");
$("runs").hidden = !!REPORT;
$("change").open = d3.sum(REPORT?.change.files ?? [], (file) => file.rows.length) <= 60 && !!REPORT;
if (REPORT) tell(REPORT.story);
else poll();
