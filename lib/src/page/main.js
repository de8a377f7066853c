// Reads the data, and connects the filter, the chart, the table and the lists.

const data = JSON.parse(byId("data").textContent);
byId("data").remove();
const root = treeOf(data.rows.map(rowOf).sort((a, b) => a.order - b.order));
applyFilter(root, () => true);
const totals = root.sums;

const chart = new Chart(root, select);
const table = new Table(root, select);
const filter = byId("filter");
/** With none chosen, every kind is shown. */
const chosenKinds = new Set();

function select(node) {
  table.reveal(node);
  chart.selected = node;
  chart.draw();
  const detail = node ? [keyText(node.path, 10000), element("span", "note", factsOf(node))] : [];
  byId("detail").replaceChildren(...detail);
}

function refilter() {
  const matches = matcherOf(filter.value);
  const kinds = [...chosenKinds];
  const hasKind = (row) => !kinds.length || kinds.some((kind) => row.sums[kind]);
  applyFilter(root, (row) => hasKind(row) && (matches(row.path) || matches(row.former)));
  for (const chip of byId("kinds").children) chip.ariaPressed = chosenKinds.has(chip.className);
  const isFiltered = root.sums.rows < totals.rows;
  byId("shown").textContent = isFiltered
    ? `${WHOLE.format(root.sums.rows)} of ${counted(totals.rows, "key")}`
    : "";
  chart.update();
  // At first, what is equal, added or removed as a whole stays folded.
  const saysMore = ({ sums }) => Math.max(sums.equal, sums.added, sums.removed) < sums.rows;
  table.unfoldUpTo(isFiltered ? 200 : 24, isFiltered ? () => true : saysMore);
  select(null);
}

function setQuery(text, ...kinds) {
  filter.value = text;
  chosenKinds.clear();
  for (const kind of kinds) chosenKinds.add(kind);
  chart.top = root;
  refilter();
}

function showHeading() {
  document.title = `${data.before} → ${data.after} · ckpt-diff`;
  byId("before").textContent = data.before;
  byId("after").textContent = data.after;
  const facts = [];
  const fact = (kind, strong, rest) =>
    facts.push(element("span", kind, element("b", "", strong), rest));
  const differing = totals.rows - totals.equal;
  if (differing) {
    fact("", WHOLE.format(differing), ` of ${counted(totals.rows, "key")} differ`);
  } else if (totals.renamed) {
    fact("", "Only names differ", ` in ${counted(totals.rows, "key")}`);
  } else {
    fact("added", "No differences", ` in ${counted(totals.rows, "tensor")}`);
  }
  if (totals.differing) {
    fact("", percent(totals.share), ` of ${COMPACT.format(totals.compared)} compared elements`);
  }
  if (totals.drift > 0) fact("", figure(totals.drift), " drift in all");
  if (totals.nonfinite)
    fact("nonfinite", counted(totals.nonfinite, "tensor"), " gained or lost NaN or Inf");
  if (data.normalized) fact("", "", "weights only, with normalized keys");
  if (data.tolerance)
    fact("", "", `equal within atol ${data.tolerance[0]} and rtol ${data.tolerance[1]}`);
  byId("summary").replaceChildren(...facts);
}

function showKinds() {
  for (const [kind, label] of KIND_LABELS) {
    if (!totals[kind]) continue;
    const toggle = () => {
      if (!chosenKinds.delete(kind)) chosenKinds.add(kind);
      refilter();
    };
    byId("kinds").append(
      button(kind, toggle, `${label} `, element("span", "note", WHOLE.format(totals[kind]))),
    );
  }
}

function setDark(isDark) {
  document.documentElement.classList.toggle("dark", isDark);
  chart.draw();
}

showHeading();
showKinds();
listKeys(root, data.renames, {
  onQuery: setQuery,
  onSelect(node) {
    if (!node.sums.rows) setQuery("");
    select(node);
  },
});
refilter();

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setDark(prefersDark.matches);
prefersDark.addEventListener("change", () => setDark(prefersDark.matches));
byId("theme").addEventListener("click", () => setDark());

filter.addEventListener("input", refilter);
document.addEventListener("keydown", (event) => {
  const isTyping = event.target === filter;
  const isDown = event.key === "ArrowDown";
  if (event.key === "/" && !isTyping) {
    filter.select();
  } else if (event.key === "Escape") {
    setQuery("");
  } else if (
    isTyping ? isDown || event.key === "Enter" : isDown && event.target === document.body
  ) {
    table.grid.focus();
    select(table.lines[0]);
  } else {
    return;
  }
  event.preventDefault();
});
