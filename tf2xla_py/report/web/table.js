// The table of costs. It holds a page of rows at a time, so that sorting thousands stays quick.

const PAGE = 200;
const COLUMNS = [
  { title: "Node", key: "shortName", cell: (node) => nodeLink(node, "") },
  { title: "Op", key: "op", cell: (node) => node.op },
  { title: "Output", cell: resultOf },
  { title: "Runs", key: "runs", isNumber: true, cell: (node) => `${node.runs}${plus(node)}` },
  { title: "FLOPs", key: "flops", isNumber: true, cell: flopsText },
  ...(profile ? [{ title: "Time", key: "seconds", isNumber: true, cell: (node) => timeText(node.seconds) }] : []),
  { title: "Share", cell: (node) => [profile && shareText(node), element("div.share", { title: shareText(node) }, bar(share(node)))] },
  { title: "Bytes", key: "bytes", isNumber: true, cell: bytesText },
];
const collator = new Intl.Collator("en", { numeric: true });
const order = { column: COLUMNS.find(({ key }) => key === (profile ? "seconds" : "flops")), sign: -1 };

function drawTable(limit = PAGE) {
  const { key, isNumber } = order.column;
  const compare = isNumber ? (a, b) => a - b : collator.compare;
  const listed = search(byId("search").value)
    .filter((node) => node.flops || node.bytes || node.seconds)
    .sort((a, b) => order.sign * compare(a[key], b[key]));
  fill(byId("columns"), COLUMNS.map(drawHeading));
  fill(byId("rows"), listed.slice(0, limit).map(drawRow));
  Object.assign(byId("more"), {
    hidden: listed.length <= limit,
    textContent: `${(listed.length - limit).toLocaleString("en")} more`,
    onclick: () => drawTable(limit + 5 * PAGE),
  });
}

function drawHeading(column) {
  const isSorted = column === order.column;
  const onclick = () => {
    Object.assign(order, { column, sign: isSorted ? -order.sign : column.isNumber ? -1 : 1 });
    drawTable();
  };
  return element(
    column.isNumber ? "th.number" : "th",
    { ariaSort: isSorted ? (order.sign > 0 ? "ascending" : "descending") : null },
    column.key ? element("button", { onclick }, column.title) : column.title,
  );
}

function drawRow(node) {
  const cells = COLUMNS.map(({ key, isNumber, cell }) =>
    isNumber
      ? element("td.number", { title: node[key].toLocaleString("en", { maximumFractionDigits: 9 }) }, cell(node))
      : element("td", {}, cell(node)),
  );
  return element("tr", {}, cells);
}
