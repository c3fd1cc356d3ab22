// What is open and what is chosen. The address holds both, so the browser's Back button works.

let openScope = null;
let shownAddress = null;

function visit(box) {
  if (box.node) choose(box.node);
  else go(`scope-${boxes.indexOf(box)}`);
}

function choose(node) {
  go(`node-${nodes.indexOf(node)}`);
}

function go(place) {
  location.hash = place;
  showAddress();
}

function showAddress() {
  shownAddress = location.hash;
  const [kind, at] = shownAddress.slice(1).split("-");
  const node = kind === "node" ? nodes[at] : undefined;
  const box = node?.box ?? (kind === "scope" ? boxes[at] : undefined) ?? root;
  const scope = box.picture ? box : box.parent;
  const isNew = scope !== openScope;
  if (isNew) drawScope((openScope = scope));
  highlight(box, isNew ? "center" : "nearest");
  fill(byId("crumbs"), pathTo(scope).map(drawCrumb));
  byId("crumbs").lastChild.scrollIntoView();
  fill(byId("details"), node ? describeNode(node) : describeScope(scope)).scrollTo(0, 0);
  byId("matches").hidden = true;
}

function drawCrumb(box) {
  return element("button", { title: box.label, onclick: () => visit(box) }, shorten(box.label, 28) || "Model");
}

function showTab(name) {
  for (const tab of ["graph", "table"]) {
    byId(tab).hidden = tab !== name;
    byId(`${tab}-tab`).ariaSelected = tab === name;
  }
  byId("crumbs").style.visibility = name === "graph" ? "" : "hidden";
  openScope = null;
  showAddress();
  if (name === "table") drawTable();
}

/** Beside the picture a search offers nodes; beside the table it filters the rows. */
function showMatches() {
  if (!byId("table").hidden) return drawTable();
  const query = byId("search").value;
  const found = search(query);
  fill(byId("matches"), note(count(found.length, "node")), some(found, nodeLink, 50)).hidden = !query.trim();
}

byId("graph-tab").onclick = () => showTab("graph");
byId("table-tab").onclick = () => showTab("table");
byId("zoom-in").onclick = () => setZoom(zoom * 1.25);
byId("zoom-out").onclick = () => setZoom(zoom / 1.25);
byId("zoom-fit").onclick = () => setZoom(Math.min(1, fittingZoom(openScope)));
byId("search").oninput = byId("search").onfocus = showMatches;
byId("search").onkeydown = ({ key }) => {
  if (key === "Enter") document.querySelector("#matches:not([hidden]) .link")?.click();
};
document.onpointerdown = ({ target }) => {
  if (!target.closest(".search")) byId("matches").hidden = true;
};
document.onkeydown = (event) => {
  if (event.target === byId("search")) return;
  if (event.key === "Escape" && openScope.parent) visit(openScope.parent);
  if (event.key === "/") {
    event.preventDefault();
    byId("search").focus();
  }
};
window.onhashchange = () => location.hash !== shownAddress && showAddress();

fill(byId("totals"), figures([
  ["Nodes", root.members.length.toLocaleString("en")],
  ...(hasHostSteps ? [["On the host", root.members.filter((node) => node.isOnHost).length.toLocaleString("en")]] : []),
  ...(hasHostSteps ? [["Regions", regions.toLocaleString("en")]] : []),
  ...(profile ? [["One call", timeText(profile.call)]] : []),
  ["FLOPs", flopsText(root)],
  ["Bytes", bytesText(root)],
  ["Fusions", kernels.filter(({ opcode }) => opcode === "fusion").length.toLocaleString("en")],
  ["Peak memory", size(memory.arguments + memory.temporaries + memory.results)],
]));
byId("host-legend").hidden = !hasHostSteps;
showAddress();
