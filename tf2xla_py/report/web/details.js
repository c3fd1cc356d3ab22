// The panel beside the picture, on the chosen node or else on the open scope.

function section(title, ...content) {
  const items = content.flat(Infinity).filter(Boolean);
  return items.length > 0 && element("section", {}, element("h3", {}, title), items);
}

function note(text) {
  return element("p.note", {}, text);
}

function pairs(rows) {
  return rows.length > 0 && element("dl.pairs", {}, figures(rows));
}

function costFigures(cost) {
  const counted = [["FLOPs", flopsText(cost)], ["Bytes", bytesText(cost)]];
  if (!profile) counted.splice(1, 0, ["Of the model", shareText(cost)]);
  const rows = cost.isOnHost ? [] : counted;
  if (profile) rows.unshift(["Time", timeText(cost.seconds)], ["Of the call", shareText(cost)]);
  if (cost.place) rows.unshift(["Place", cost.place]);
  if (cost.runs > 1) rows.push(["Runs", `${cost.runs}×${plus(cost)}`]);
  return element("dl.figures", {}, figures(rows));
}

function describeScope(scope) {
  const costliest = scope.members.filter(weight).sort((a, b) => weight(b) - weight(a));
  const labels = pathTo(scope).slice(1).map((box) => box.label);
  return [
    element("h2", {}, scope === root ? "Model" : "Scope"),
    element("p.path", {}, labels.join(" › ") || "Click a scope to open it, or a node to see inside it."),
    costFigures(scope),
    scope === root && describeMemory(),
    section(
      profile ? "Most time" : "Most FLOPs",
      some(costliest, (node) => nodeLink(node, profile ? weightText(node) : flopsText(node)), 8),
    ),
    scope === root && profile && describeProfile(),
    describeHidden(scope),
  ];
}

function describeProfile() {
  const slowest = kernels.filter(weight).sort((a, b) => b.seconds - a.seconds);
  const rest = { seconds: Math.max(0, profile.timed - root.seconds) };
  return [
    section("Slowest kernels and fusions", some(slowest, (kernel) => describeKernel(kernel), 6)),
    note(`${weightText(rest)} of the profiled call is no node's: dispatch, and kernels that carry no name.`),
  ];
}

function describeMemory() {
  const rows = [
    ["Inputs and weights", size(memory.arguments)],
    ["Temporaries", size(memory.temporaries)],
    ["Results", size(memory.results)],
  ];
  return section(`Memory on ${platform}${regions > 1 ? ", for the largest region" : ""}`, pairs(rows));
}

function describeHidden({ hidden }) {
  return hidden.length > 0 && section(
    "Not drawn",
    note("Constants, variables, what passes a value on, and what is settled at compile time."),
    some(hidden, nodeLink, 6),
  );
}

function describeNode(node) {
  const opens = node.box.node === node && node.box.picture;
  const ports = Object.entries(node.outputs).map(([port, type]) => [`:${port}`, type]);
  return [
    element(`h2.${kindOf(node)}`, {}, node.op),
    element("p.path", {}, node.name.split(/(?<=\/)/).map((part) => [part, element("wbr")])),
    !node.isEnd && costFigures(opens ? node.box : node),
    node.isKnown === null && !node.isEnd && note("A call on these inputs never comes here."),
    section("Inputs", some(node.inputs, (input) => nodeLink(input.source, typeOf(input)))),
    section("Outputs", pairs(ports)),
    section("Attributes", pairs(Object.entries(node.attributes))),
    !node.isEnd && !node.isOnHost && section("HLO", node.hlo.length ? code(node.hlo.map((text) => [text])) : note(whyNoHlo(node))),
    node.hlo.length > 0 && describeKernels(node),
    section("Used by", some([...node.users], nodeLink)),
    section("Runs after", some(node.after, nodeLink)),
    opens && describeHidden(node.box),
  ];
}

function whyNoHlo(node) {
  return node.isKnown ? "None: it is settled at compile time." : "None: it passes a value on, or is not needed.";
}

function describeKernels(node) {
  const found = kernelsOf(node);
  return section(
    `Optimized for ${platform}`,
    found.length === 0 && note("No kernel carries this node's name: XLA removed or rewrote its instructions."),
    some(found, (kernel) => describeKernel(kernel, node, kernel === found[0]), 8),
  );
}

function describeKernel(kernel, node = {}, open = false) {
  const { name, opcode, lines } = kernel;
  const others = [...new Set(lines.map(([, key]) => key))].filter((key) => key !== null && key !== node.hloKey);
  const remark = [node.name ? opcode : shorten(nodes[others.at(-1)]?.shortName ?? opcode, 24), profile && weightText(kernel)];
  // In a long fusion, start near the node's own lines.
  const start = lines.length > 40 ? Math.max(0, lines.findIndex(([, key]) => key === node.hloKey) - 4) : 0;
  return element(
    "details.kernel",
    { open },
    element("summary", {}, element("span.name", {}, name), element("span.remark", {}, remark.filter(Boolean).join(" · "))),
    others.length > 0 && [note(node.name ? "Fused with" : "Computes"), some(others, (key) => nodeLink(nodes[key]), 6)],
    start > 0 && note(`After ${count(start, "line")}:`),
    code(lines.slice(start), node.hloKey),
  );
}

/** Lines of HLO. Given the key of a node, the lines of the others are faint. */
function code(lines, own) {
  const render = ([text, key]) => {
    const [, before, opcode, after] = text.match(/^(.*? = .*? )([a-z][\w-]*)(\(.*)$/s) ?? [text, text];
    return element(own === undefined || key === own ? "code" : "code.faint", {}, before, element("b", {}, opcode), after);
  };
  return element("div.code", {}, some(lines, render, 40));
}
