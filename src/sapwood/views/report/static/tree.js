
// The tree. D3 lays it out and handles pan and zoom. Only the cards in sight exist, so size costs little.

const CARD = { width: 0, height: 44, across: 0, down: 52 };
const LEGIBLE = 0.4;
const FOLD_ABOVE = 300;
const tree = { placed: new Map(), folded: new Set(), matches: null };
const zoom = d3.behavior.zoom().scaleExtent([0.001, 2]).on("zoom", drawTree);
const canvas = d3.select("#tree").call(zoom).on("dblclick.zoom", null).append("g");
const [edges, blocks, cards] = [1, 2, 3].map(() => canvas.append("g"));

function* ancestors(id) {
  while ((id = view.nodes.get(id).parent) != null) yield id;
}

/** In a large tree, only the ways to merged and running nodes begin open. */
function foldQuietBranches() {
  if (view.nodes.size <= FOLD_ABOVE) return;
  tree.folded = new Set(view.story.nodes.filter((node) => node.parent && node.below.length).map((node) => node.id));
  for (const node of view.story.nodes.filter((each) => ["merged", "running"].includes(each.outcome)))
    for (const id of ancestors(node.id)) if (!tree.folded.delete(id)) break;
}

function layOutTree() {
  // Cards take the room that a shallow tree leaves.
  const columns = 1 + d3.max(view.story.nodes, (node) => node.id.split(".").length);
  CARD.across = Math.max(220, Math.min(350, ($("tree").clientWidth / 0.85 - 20) / columns));
  CARD.width = CARD.across - 30;
  const layout = d3.layout.tree().nodeSize([CARD.down, CARD.across]).separation((a, b) => (a.parent === b.parent ? 1 : 1.15));
  layout.children(({ node }) => (tree.folded.has(node.id) ? null : node.below.map((child) => ({ node: child }))));
  tree.placed = new Map(layout.nodes({ node: view.story.nodes[0] }).map((place) => [place.node.id, place]));
  drawTree();
}

/** What a node was at the moment that a replay shows. */
function outcomeThen(node) {
  if (view.moment == null || node.parent == null) return node.outcome;
  const then = view.story.curve[view.moment][COLUMN.time];
  if (node.judged != null && node.judged <= then) return node.outcome;
  if (node.started != null && node.started <= then) return "running";
  return "pending";
}

function drawTree() {
  const [[left, top], scale, { clientWidth, clientHeight }] = [zoom.translate(), zoom.scale(), $("tree")];
  canvas.attr("transform", `translate(${left},${top})scale(${scale})`);
  const [minX, maxX] = [-left / scale - CARD.across, (clientWidth - left) / scale + CARD.across];
  const [minY, maxY] = [-top / scale - CARD.down, (clientHeight - top) / scale + CARD.down];
  // D3 lays a tree out downwards. This one grows to the right, so its x is our y.
  const near = [...tree.placed.values()].filter((p) => p.y > minX && p.y < maxX);
  const seen = near.filter((p) => p.x > minY && p.x < maxY);
  const linked = near.filter((p) => p.parent && Math.max(p.x, p.parent.x) > minY && Math.min(p.x, p.parent.x) < maxY);
  const elbow = ({ x, y, parent }) => {
    const bend = Math.sign(x - parent.x) * Math.min(8, Math.abs(x - parent.x));
    const middle = y - (CARD.across - CARD.width) / 2;
    return `M${parent.y + CARD.width},${parent.x}H${middle}V${x - bend}q0,${bend} 8,${bend}H${y}`;
  };
  const shapes = (layer, places, kind, shape) => {
    const paths = layer.selectAll("path").data(d3.nest().key(kind).sortKeys(d3.ascending).entries(places));
    paths.enter().append("path");
    paths.attr({ class: (group) => group.key, d: (group) => group.values.map(shape).join("") }).exit().remove();
  };
  const faded = (p) => (tree.matches && !tree.matches.has(p.node.id) ? " faded" : "");
  shapes(edges, linked, (p) => (outcomeThen(p.node) === "merged" ? "edge merged" : "edge"), elbow);
  shapes(blocks, scale < LEGIBLE ? seen : [], (p) => `block ${outcomeThen(p.node)}${faded(p)}`, (p) => `M${p.y},${p.x - CARD.height / 2}h${CARD.width}v${CARD.height}H${p.y}Z`);

  const card = cards.selectAll("g.node").data(scale < LEGIBLE ? [] : seen, (p) => `${p.node.id} ${CARD.width}`);
  card.exit().remove();
  const fresh = card.enter().append("g").on("click", (p) => d3.event.defaultPrevented || choose(p.node.id));
  fresh.append("title").text((p) => p.node.hypothesis);
  fresh.append("rect").attr({ y: -CARD.height / 2, width: CARD.width, height: CARD.height, rx: 8 });
  fresh.append("text").attr({ class: "name", x: 10, y: -5 });
  fresh.append("text").attr({ class: "score", x: CARD.width - 12, y: -5 });
  fresh.append("foreignObject").attr({ x: 10, y: 0, width: CARD.width - 20, height: 18 }).append("xhtml:div").text((p) => p.node.hypothesis);
  const knob = fresh.append("g").attr({ class: "knob", transform: `translate(${CARD.width})` });
  knob.on("click", (p) => {
    d3.event.stopPropagation();
    fold(p.node.id);
  });
  knob.append("circle").attr("r", 7.5);
  knob.append("text").attr("y", 4);
  card.attr("class", (p) => `node ${outcomeThen(p.node)}${p.node.id === view.chosen ? " chosen" : ""}${faded(p)}`);
  card.attr({ transform: (p) => `translate(${p.y},${p.x})`, "data-id": (p) => p.node.id, id: (p) => `node-${p.node.id}`, role: "treeitem" });
  card.attr({ "aria-level": (p) => p.depth + 1, "aria-expanded": (p) => (p.node.below.length ? !tree.folded.has(p.node.id) : null) });
  $("tree").setAttribute("aria-activedescendant", `node-${view.chosen}`);
  card.select(".name").text((p) => `${OUTCOMES[outcomeThen(p.node)][0]} ${p.parent ? shortId(p.node.id) : "baseline"}`);
  card.select(".score").text((p) => (p.node.dev == null || outcomeThen(p.node) !== p.node.outcome ? "" : number(p.node.dev)));
  card.select(".knob").style("display", (p) => (p.node.below.length ? null : "none")).select("text").text((p) => (tree.folded.has(p.node.id) ? "+" : "−"));
}

function fold(id) {
  const before = tree.placed.get(id).x;
  if (!tree.folded.delete(id)) tree.folded.add(id);
  layOutTree();
  // The node stays under the pointer.
  zoom.translate([zoom.translate()[0], zoom.translate()[1] + (before - tree.placed.get(id).x) * zoom.scale()]);
  drawTree();
}

function lookAt(across, down, scale) {
  zoom.scale(scale).translate([$("tree").clientWidth / 2 - across * scale, $("tree").clientHeight / 2 - down * scale]);
  drawTree();
}

function zoomBy(factor) {
  const [[left, top], scale] = [zoom.translate(), zoom.scale()];
  lookAt(($("tree").clientWidth / 2 - left) / scale, ($("tree").clientHeight / 2 - top) / scale, Math.max(0.001, Math.min(2, scale * factor)));
}

/** Show the whole tree, but no smaller than `least`: then the part around the chosen node. */
function fitTree(least = 0) {
  const places = [...tree.placed.values()];
  const { clientWidth, clientHeight } = $("tree");
  const spans = [[-20, d3.max(places, (p) => p.y) + CARD.width + 20], [d3.min(places, (p) => p.x) - 36, d3.max(places, (p) => p.x) + 36]];
  const scale = Math.max(least, Math.min(1, clientWidth / (spans[0][1] - spans[0][0]), clientHeight / (spans[1][1] - spans[1][0])));
  const focus = tree.placed.get(view.chosen) ?? places[0];
  const centre = ([low, high], wanted, half) => (high - low <= 2 * half ? (low + high) / 2 : Math.max(low + half, Math.min(high - half, wanted)));
  lookAt(centre(spans[0], focus.y + CARD.width / 2, clientWidth / scale / 2), centre(spans[1], focus.x, clientHeight / scale / 2), scale);
}

function reveal(id) {
  if ([...ancestors(id)].filter((each) => tree.folded.delete(each)).length) layOutTree();
  const [{ x, y }, [left, top], scale] = [tree.placed.get(id), zoom.translate(), zoom.scale()];
  const within = (at, size, room) => at >= 0 && at + size * scale <= room;
  const inSight = within(left + y * scale, CARD.width, $("tree").clientWidth) && within(top + (x - CARD.height / 2) * scale, CARD.height, $("tree").clientHeight);
  if (inSight && scale >= LEGIBLE) drawTree();
  else lookAt(y + CARD.width / 2, x, Math.max(scale, 0.8));
}

function searchTree() {
  const words = $("search").value.trim().toLowerCase();
  const fits = (node) => node.id === words || `${node.hypothesis} ${node.insight} ${node.reason} ${OUTCOMES[node.outcome][1]}`.toLowerCase().includes(words);
  tree.matches = words ? new Set(view.story.nodes.filter(fits).map((node) => node.id)) : null;
  fill($("matches"), tree.matches && `${number(tree.matches.size)} found`);
  drawTree();
  return view.nodes.has(words) ? [words] : [...(tree.matches ?? [])];
}

$("search").oninput = searchTree;
$("search").onkeydown = (event) => {
  const found = event.key === "Enter" ? searchTree() : [];
  if (found.length) choose(found[(found.indexOf(view.chosen) + 1) % found.length]);
};
$("in").onclick = () => zoomBy(1.4);
$("out").onclick = () => zoomBy(1 / 1.4);
$("fit").onclick = () => fitTree();
$("tree").onkeydown = (event) => {
  const node = view.nodes.get(view.chosen);
  const siblings = view.nodes.get(node.parent)?.below ?? [];
  const to = (next) => () => next && choose(next.id);
  const toggleFold = () => {
    reveal(node.id);
    fold(node.id);
  };
  const act = {
    ArrowLeft: to(view.nodes.get(node.parent)),
    ArrowRight: to(node.below[0]),
    ArrowUp: to(siblings[siblings.indexOf(node) - 1]),
    ArrowDown: to(siblings[siblings.indexOf(node) + 1]),
    " ": toggleFold,
    "+": $("in").onclick,
    "=": $("in").onclick,
    "-": $("out").onclick,
    0: $("fit").onclick,
  }[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
};
