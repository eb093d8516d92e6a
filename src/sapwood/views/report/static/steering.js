
// Stepping into a live run. A report only lists what was done.

const isLive = () => !REPORT && view.story.state === "running";
const actButton = (label, action, node) => button(label, () => steer({ action, node }));

// The click names what was on the page, so a late one approves nothing else.
const approveButton = ({ node, kind, candidate }) =>
  button(`Approve ${kind}`, () => steer({ action: "approve", node, kind, candidate: candidate ?? undefined }));

async function steer(act, form) {
  try {
    const { taken } = await ask("steer", {}, act);
    toast(taken ? `Recorded: ${act.action}.` : "Queued. The run will take it when it can.");
    form?.reset();
  } catch (error) {
    toast(error.message);
  }
}

function nodeActions(node) {
  if (!isLive()) return null;
  const text = h("input", { required: true, placeholder: "A hypothesis that builds on this", ariaLabel: "A hypothesis under this node" });
  // What was being typed outlives a redrawing of the panel.
  if ($("panel").dataset.id === node.id) text.value = $("panel").querySelector("input")?.value ?? "";
  const onsubmit = (event) => {
    event.preventDefault();
    steer({ action: "add", node: node.id, text: text.value }, event.target);
  };
  return h("form.actions", { onsubmit }, text, h("button", "Add"),
    view.story.awaiting.filter((each) => each.node === node.id).map(approveButton),
    node.outcome === "pending" && actButton("Prioritise", "prioritise", node.id),
    node.can_retry && actButton("Measure again", "retry", node.id),
    node.parent && actButton("Veto", "veto", node.id));
}

function drawSteering() {
  const { paused, awaiting, steering, nodes, activity } = view.story;
  $("acts").hidden = !steering.length;
  update("acts", h("h2", "How it was steered"), h("ul.list", steering.map((act) =>
    h("li", h("span.quiet", `${duration(act.seconds)} in: `), h("b", act.action), ` ${shortId(act.node ?? "")} ${act.text ?? ""}`))));
  $("steering").hidden = !isLive();
  if (!isLive()) return;
  update("controls", paused ? actButton("Continue", "continue") : actButton("Pause", "pause"),
    button("Stop", () => confirm("Stop this run? It can be resumed.") && steer({ action: "stop" })));
  const waiting = new Set(awaiting.map((each) => each.node));
  update("now",
    awaiting.map((each) => h("div.actions", { title: each.candidate ?? "" }, h("span.badge.running", `${each.kind} waits for you`),
      nodeLink(each.node), approveButton(each), actButton("Veto", "veto", each.node))),
    nodes.filter((node) => node.outcome === "running" && !waiting.has(node.id)).map((node) =>
      h("div.actions", badge("running"), nodeLink(node.id), h("span.quiet", node.stage))),
    activity.map((text) => h("p.quiet", text)));
}

$("say").onsubmit = (event) => {
  event.preventDefault();
  steer({ action: event.submitter.value, text: $("say").text.value }, $("say"));
};
$("budget").onsubmit = (event) => {
  event.preventDefault();
  steer({ action: "budget", [$("budget").limit.value]: $("budget").total.value }, $("budget"));
};
