// Builds elements. Strings only ever become text nodes, so nothing in a model can become markup.

const byId = (id) => document.getElementById(id);

/** `element("button.link", {onclick}, "text")`. A child may be an array, and empty ones are skipped. */
function element(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const made = Object.assign(document.createElement(tag), properties);
  if (classes.length) made.className = classes.join(" ");
  return fill(made, children);
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return parent;
}

/** The end of a name says the most, so its leading scopes go first. The last one, its layer, never goes whole. */
function shorten(name, length) {
  if (name.includes(" … ")) return name.split(" … ", 2).map((end) => shorten(end, length)).join(" … ");
  if (name.length <= length) return name;
  const cut = name.indexOf("/", name.length - length + 1);
  return "…" + name.slice(cut < 0 || cut === name.lastIndexOf("/") ? 1 - length : cut);
}

function scaled(value, base, units) {
  let unit = 0;
  for (; value >= 1000 && unit < units.length - 1; unit++) value /= base;
  return value.toFixed(unit === 0 || value >= 100 ? 0 : value >= 10 ? 1 : 2) + units[unit];
}

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const size = (bytes) => scaled(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const plus = (cost) => (cost.isPartial ? "+" : "");
const flopsText = (cost) => scaled(cost.flops, 1000, ["", " K", " M", " G", " T", " P"]) + plus(cost);
const bytesText = (cost) => size(cost.bytes) + plus(cost);
const timeText = (seconds) => scaled(seconds * 1e9, 1000, [" ns", " µs", " ms", " s"]);
// What bars and shares stand for: measured time if there is any, and else FLOPs.
const weight = (cost) => (profile ? cost.seconds : cost.flops);
const share = (cost) => weight(cost) / (profile?.timed ?? root.flops) || 0;
const shareText = (cost) => `${(100 * share(cost)).toFixed(1)}%`;
const weightText = (cost) => (profile ? `${timeText(cost.seconds)} · ${shareText(cost)}` : `${flopsText(cost)} FLOPs`);

function bar(fraction) {
  return element("i.bar", { style: `width: ${100 * fraction}%` });
}

function figures(pairs) {
  return pairs.map(([label, value]) => element("div", {}, element("dt", {}, label), element("dd", {}, value)));
}

/** A row that leads to a node, with a remark at its end. */
function nodeLink(node, remark = node.op) {
  return element(
    `button.link.${kindOf(node)}`,
    { title: node.name, onclick: () => choose(node) },
    element("span.name", {}, element("bdi", {}, node.shortName)),
    element("span.remark", {}, remark),
  );
}

/** The first of many items, and a button that adds more. */
function some(items, render, step = 12) {
  const left = items.length - step;
  const onclick = () => more.replaceWith(...some(items.slice(step), render, 200));
  const more = left > 0 && element("button.more", { onclick }, `${left.toLocaleString("en")} more`);
  return [...items.slice(0, step).map((item) => render(item)), more].filter(Boolean);
}
