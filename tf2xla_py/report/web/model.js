// The data that contents.py wrote, with positions turned into references and costs summed over scopes.

const { nodes, boxes, kernels, memory, regions, platform, profile } = JSON.parse(document.getElementById("data").textContent);
const root = boxes[0];
const hasHostSteps = nodes.some((node) => node.isOnHost);

/** The boxes from the root down to this one. */
function pathTo(box) {
  return box ? [...pathTo(box.parent), box] : [];
}

for (const box of boxes) {
  Object.assign(box, { parent: boxes[box.parent], node: nodes[box.node], members: [], hidden: [] });
  Object.assign(box, { flops: 0, bytes: 0, seconds: 0, isPartial: false });
}
for (const node of nodes) Object.assign(node, { box: boxes[node.box], users: new Set() });
for (const node of nodes) {
  node.inputs = node.inputs.map(([index, port]) => ({ source: nodes[index], port }));
  node.after = node.after.map((index) => nodes[index]);
  node.searchText = `${node.name} ${node.shortName} ${node.op} ${node.place}`.toLowerCase();
  for (const { source } of node.inputs) source.users.add(node);
  if (node.box.node !== node) node.box.hidden.push(node);
  for (const box of node.isEnd ? [] : pathTo(node.box)) {
    box.members.push(node);
    box.flops += node.flops;
    box.bytes += node.bytes;
    box.seconds += node.seconds;
    box.isPartial ||= node.isPartial;
  }
}

function kernelsOf(node) {
  return node.isEnd ? [] : kernels.filter(({ lines }) => lines.some(([, key]) => key === node.hloKey));
}

function typeOf({ source, port }) {
  return source.outputs[port] ?? "";
}

function resultOf(node) {
  return node.isEnd && node.inputs.length ? typeOf(node.inputs[0]) : (node.outputs[0] ?? "");
}

/** The class that colours a node, as in the legend. */
function kindOf(node) {
  if (node.isEnd) return "end";
  if (node.box.node === node && node.box.picture) return "control";
  if (node.isOnHost) return "host";
  return node.hasMatmul ? "matmul" : node.flops ? "arithmetic" : "movement";
}

/** The nodes whose name, op or place holds every word, exact names first. */
function search(query) {
  const wanted = query.trim().toLowerCase();
  const words = wanted.split(/\s+/);
  const isExact = ({ name, shortName }) => [name, shortName].some((text) => text.toLowerCase() === wanted);
  const rank = (node) => (isExact(node) ? 0 : node.box.node === node ? 1 : 2);
  return nodes
    .filter((node) => words.every((word) => node.searchText.includes(word)))
    .sort((a, b) => rank(a) - rank(b));
}
