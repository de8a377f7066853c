// The lists of added, removed and renamed keys. A whole subtree is one line.

const MOST_LISTED = 50;

/** Call it before any filter is set. */
function listKeys(root, renames, { onSelect, onQuery }) {
  const panel = byId("keys");
  const addList = (kind, title, items, lineFor) => {
    if (!items.length) return;
    const count = element("span", "note", counted(root.sums[kind], "key"));
    panel.append(element("h2", kind, title, count), ...items.slice(0, MOST_LISTED).map(lineFor));
    if (items.length <= MOST_LISTED) return;
    const more = `and ${WHOLE.format(items.length - MOST_LISTED)} more`;
    panel.append(button("link note", () => onQuery("", kind), more));
  };

  for (const [kind, title] of [
    ["added", "Added"],
    ["removed", "Removed"],
  ]) {
    const nodes = [];
    descend(root, (node) => {
      const isWhole = node.sums[kind] === node.sums.rows;
      if (isWhole) nodes.push(node);
      return !isWhole && node.sums[kind] > 0;
    });
    addList(kind, title, nodes, (node) => {
      const note = node.row ? shortened(contentOf(node.row), 24) : counted(node.sums.rows, "key");
      const name = keyText(node.row ? node.path : `${node.path}.*`);
      return button("link key", () => onSelect(node), name, element("span", "note", note));
    });
  }
  addList("renamed", "Renamed", renames, ([from, to, count]) => {
    const names = element(
      "span",
      "clip",
      keyText(from),
      element("span", "arrow", "\n→ "),
      keyText(to),
    );
    const note = element("span", "note", counted(count, "key"));
    return button("link key", () => onQuery(to, "renamed"), names, note);
  });
  panel.hidden = !panel.firstChild;
}
