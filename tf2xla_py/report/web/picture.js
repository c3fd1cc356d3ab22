// Draws one scope, at the places that layout.py worked out.

const viewport = byId("viewport");
const canvas = byId("canvas");
const MARGIN = 56;
let zoom = 1;

function drawScope(scope) {
  const { width, height, edges, omitted } = scope.picture;
  const lines = svgElement("svg", { width, height });
  const arrow = svgElement("marker", {
    id: "arrow", viewBox: "0 0 8 8", refX: 8, refY: 4, orient: "auto",
    markerUnits: "userSpaceOnUse", markerWidth: 7, markerHeight: 7,
  });
  arrow.append(svgElement("path", { d: "M0,0L8,4L0,8z" }));
  lines.append(arrow);
  for (const [tail, head, d] of edges) {
    lines.append(Object.assign(svgElement("path", { d, class: "edge" }), { ends: [boxes[tail], boxes[head]] }));
  }
  const costliest = Math.max(...scope.picture.boxes.map(([at]) => boxes[at].parent === scope && weight(boxes[at])));
  const drawn = scope.picture.boxes.map(([at, x, y, w, h]) => {
    const made = boxes[at].parent === scope ? drawBox(boxes[at], costliest) : drawNeighbour(boxes[at]);
    made.style.cssText = `left: ${x}px; top: ${y}px; width: ${w}px; height: ${h}px`;
    return Object.assign(made, { box: boxes[at] });
  });
  fill(canvas, lines, drawn.length ? drawn : element("p.empty", {}, "Nothing here is computed at run time."));
  Object.assign(canvas.style, { width: `${width || 300}px`, height: `${height}px` });
  byId("omitted").textContent = omitted ? `${count(omitted, "edge")} not drawn` : "";
  const fitting = fittingZoom(scope);
  setZoom(fitting < 0.7 ? 0.9 : Math.min(1, fitting)); // Better to scroll than to squint.
  viewport.scrollTo(0, 0);
  drawn[0]?.scrollIntoView({ block: "nearest", inline: "center" });
}

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

function drawBox(box, costliest) {
  const { node } = box;
  if (node?.op === "Argument" || node?.op === "Result") {
    return element("button.box.end.port", { title: node.name, onclick: () => visit(box) }, shorten(box.label, 36));
  }
  const detail = node
    ? [element("b", {}, node.op), box.picture || (profile && box.seconds) ? weightText(box) : resultOf(node)]
    : [count(box.members.length, "node"), weight(box) > 0 && ` · ${weightText(box)}`];
  return element(
    `button.box.${node ? kindOf(node) : "scope"}${box.picture ? ".opens" : ""}`,
    { title: node?.name ?? box.label, onclick: () => visit(box) },
    box.place && element("span.place", {}, box.place),
    element("span.label", {}, shorten(box.label, 36)),
    element("span.detail", {}, detail),
    bar(weight(box) / costliest || 0),
  );
}

function drawNeighbour(box) {
  const properties = { title: `Outside this scope: ${box.label}`, onclick: () => visit(box) };
  return element("button.neighbour", properties, shorten(box.label, 36));
}

/** Marks a box and its edges, and brings it into view. */
function highlight(box, where) {
  for (const edge of canvas.querySelectorAll(".edge")) edge.classList.toggle("chosen", edge.ends.includes(box));
  for (const made of canvas.querySelectorAll(".box")) {
    made.classList.toggle("chosen", made.box === box);
    if (made.box === box) made.scrollIntoView({ block: where, inline: where });
  }
}

function fittingZoom({ picture }) {
  const { clientWidth, clientHeight } = viewport;
  return Math.min((clientWidth - MARGIN) / picture.width, (clientHeight - 2 * MARGIN) / picture.height);
}

/** Keeps the point (x, y) of the viewport where it is. */
function setZoom(wanted, x = viewport.clientWidth / 2, y = viewport.clientHeight / 2) {
  const frame = viewport.getBoundingClientRect();
  const before = canvas.getBoundingClientRect();
  const ratio = Math.max(0.05, Math.min(2, wanted)) / zoom;
  canvas.style.zoom = zoom *= ratio;
  const after = canvas.getBoundingClientRect();
  viewport.scrollBy(
    after.left + (frame.left + x - before.left) * ratio - (frame.left + x),
    after.top + (frame.top + y - before.top) * ratio - (frame.top + y),
  );
}

viewport.onpointermove = (event) => {
  if (event.buttons === 1 && event.pointerType === "mouse") viewport.scrollBy(-event.movementX, -event.movementY);
};
viewport.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  const frame = viewport.getBoundingClientRect();
  setZoom(zoom * Math.exp(-event.deltaY / 300), event.clientX - frame.left, event.clientY - frame.top);
};
