// The tree as a table that folds and sorts. Only the rows in view are elements.

const ROW_HEIGHT = 26;
/** Browsers limit an element's height. Past this, a pixel of scrolling moves the rows further. */
const TALLEST = 8e6;

/** `rank` gives what the column sorts by; NaN comes last in either direction. */
const COLUMNS = [
  { title: "Key", rank: (node) => node.path, risesFirst: true },
  { title: "Change", rank: ({ sums }) => sums.rows - sums.equal },
  { title: "Holds" },
  { title: "Elements", rank: (node) => node.sums.elements },
  {
    title: "Differ",
    rank: (node) => node.sums.share,
    hint: "The share of the elements that differ",
  },
  {
    title: "Drift",
    rank: ({ sums }) => (sums.nonfinite ? Infinity : sums.drift),
    hint: "‖B − A‖ / ‖A‖",
  },
  { title: "Max abs", rank: (node) => node.sums.maxAbs, hint: "The largest absolute difference" },
  { title: "Cosine", rank: (node) => node.sums.cosine, risesFirst: true },
];

const compareKeys = new Intl.Collator("en", { numeric: true }).compare;

function badgesOf({ row, sums }) {
  const kinds = [...KIND_LABELS.keys()].filter((kind) => sums[kind]);
  const telling = kinds.length > 1 ? kinds.filter((kind) => kind !== "equal") : kinds;
  return telling.map((kind, i) => {
    const label = i === 0 || row ? KIND_LABELS.get(kind) : "";
    const count = row ? "" : WHOLE.format(sums[kind]);
    const badge = element("span", `badge ${kind}`, `${count} ${label}`.trim());
    badge.title = KIND_LABELS.get(kind);
    return badge;
  });
}

function setOpenThroughout(node, open) {
  node.open = open;
  for (const child of node.kept) setOpenThroughout(child, open);
}

class Table {
  isFlat = false;
  /** Null for the model's own order. */
  sortColumn = null;
  rises = false;
  selected = null;
  lines = [];

  constructor(root, onSelect) {
    this.root = root;
    this.onSelect = onSelect;
    this.grid = byId("grid");
    this.scroller = byId("scroller");
    this.grid.style.setProperty("--row-height", `${ROW_HEIGHT}px`);
    this.headers = COLUMNS.map((column) => {
      const sorter = button("link", () => this.sortBy(column), column.title);
      sorter.disabled = !column.rank;
      sorter.title = column.hint ?? "";
      return Object.assign(element("div", "", sorter), { role: "columnheader" });
    });
    byId("columns").append(...this.headers);

    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("focus", () => this.grid.focus());
    new ResizeObserver(() => this.draw()).observe(this.scroller);
    this.grid.addEventListener("keydown", (event) => this.press(event));
    byId("fold").addEventListener("click", () => this.setOpenBelow(root, false));
    byId("unfold").addEventListener("click", () => this.setOpenBelow(root, true));
    byId("flat").addEventListener("click", () => this.setFlat(!this.isFlat));
  }

  setFlat(isFlat) {
    byId("flat").ariaPressed = this.isFlat = isFlat;
    this.scroller.scrollTop = 0;
    this.update();
  }

  /** One way, then the other, then the model's order again. */
  sortBy(column) {
    const risesFirst = column.risesFirst ?? false;
    const isNew = column !== this.sortColumn;
    this.sortColumn = isNew || this.rises === risesFirst ? column : null;
    this.rises = isNew ? risesFirst : !risesFirst;
    this.headers.forEach((header, i) => {
      header.ariaSort =
        COLUMNS[i] !== this.sortColumn ? null : this.rises ? "ascending" : "descending";
    });
    this.scroller.scrollTop = 0;
    this.update();
  }

  sorted(nodes) {
    if (!this.sortColumn) return nodes;
    const sign = this.rises ? 1 : -1;
    const compare = ([a], [b]) => {
      if (typeof a === "string") return sign * compareKeys(a, b);
      return Number.isNaN(a) - Number.isNaN(b) || sign * ((a > b) - (a < b));
    };
    return nodes
      .map((node) => [this.sortColumn.rank(node), node])
      .sort(compare)
      .map(([, node]) => node);
  }

  setOpenBelow(top, open) {
    setOpenThroughout(top, open);
    this.update();
  }

  /** Unfolds the nodes that are wanted, a level at a time, until that would pass `most` lines. */
  unfoldUpTo(most, isWanted) {
    setOpenThroughout(this.root, false);
    let level = this.root.kept;
    for (let lines = level.length; level.length; ) {
      const wanted = level.filter(isWanted);
      const isOnlyChild = level.length === 1;
      level = wanted.flatMap((node) => node.kept);
      lines += level.length;
      if (lines > most && !isOnlyChild) break;
      for (const node of wanted) node.open = true;
    }
    this.scroller.scrollTop = 0;
    this.update();
  }

  update() {
    const lines = [];
    if (this.isFlat) {
      descend(this.root, (node) => {
        if (node.row) lines.push(node);
        return true;
      });
    } else {
      const list = (group) => {
        for (const node of this.sorted(group.kept)) {
          lines.push(node);
          if (node.open) list(node);
        }
      };
      list(this.root);
    }
    this.lines = this.isFlat ? this.sorted(lines) : lines;
    this.fullGauge = 0;
    for (const { row, sums } of lines) {
      const fits = sums.drift < Infinity && (!row || row.isWeight);
      if (fits) this.fullGauge = Math.max(this.fullGauge, sums.drift);
    }
    this.grid.ariaRowCount = lines.length + 1;
    byId("extent").style.height = `${Math.min(TALLEST, lines.length * ROW_HEIGHT)}px`;
    this.draw();
  }

  /** How far the rows move for each pixel that is scrolled. */
  get gearing() {
    const height = this.lines.length * ROW_HEIGHT;
    const view = this.scroller.clientHeight;
    return height > TALLEST ? (height - view) / (TALLEST - view) : 1;
  }

  draw() {
    const { scrollTop, clientHeight } = this.scroller;
    const offset = scrollTop * this.gearing;
    const first = Math.max(0, Math.floor(offset / ROW_HEIGHT) - 4);
    const inView = this.lines.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 9);
    const rows = byId("rows");
    rows.style.translate = `0 ${first * ROW_HEIGHT - offset + scrollTop}px`;
    rows.replaceChildren(...inView.map((node, i) => this.rowFor(node, first + i)));
    this.grid.setAttribute(
      "aria-activedescendant",
      inView.includes(this.selected) ? "selected" : "",
    );
  }

  rowFor(node, index) {
    const { row, sums } = node;
    const depth = this.isFlat ? 0 : node.lineage.length - 2;
    const key = element("div", "key clip", keyText(this.isFlat ? node.path : node.name));
    key.style.setProperty("--depth", depth);
    const content = row ? shortened(contentOf(row), 300) : counted(sums.rows, "key");
    const former = row?.former ? ` · was ${shortened(row.former, 300)}` : "";
    const gauge = element("i", sums.nonfinite ? "nonfinite" : "value");
    const filled = sums.nonfinite ? 1 : Math.min(1, sums.drift / this.fullGauge) || 0;
    gauge.style.width = filled ? `max(2px, ${100 * filled}%)` : 0;
    const differs = sums.differing > 0;

    const cells = [
      key,
      element("div", "badges", ...badgesOf(node)),
      element("div", "clip note", content + former),
      element("div", "", sums.elements ? COMPACT.format(sums.elements) : ""),
      element("div", "", percent(sums.share)),
      element("div", "gauge", gauge, element("span", "", figure(sums.drift))),
      element("div", "", differs ? figure(sums.maxAbs) : ""),
      element("div", "", differs && Number.isFinite(sums.cosine) ? sums.cosine.toFixed(6) : ""),
    ];
    for (const cell of cells) cell.role = "gridcell";
    const whole = ["equal", "removed"].find((kind) => sums[kind] === sums.rows) ?? "";
    const line = Object.assign(element("div", `row ${whole}`, ...cells), {
      role: "row",
      ariaLevel: depth + 1,
      ariaRowIndex: index + 2,
      ariaSelected: node === this.selected,
      ariaExpanded: row ? null : node.open,
    });
    if (node === this.selected) line.id = "selected";
    line.addEventListener("click", () => {
      this.setOpen(node, !node.open);
      this.onSelect(node);
    });
    return line;
  }

  setOpen(node, open) {
    if (node.row) return;
    node.open = open;
    this.update();
  }

  /** Selects a node, and unfolds and scrolls to it. */
  reveal(node) {
    this.selected = node;
    if (!node) return this.draw();
    const closed = node.lineage.slice(1, -1).filter((above) => !above.open);
    for (const above of closed) above.open = true;
    if (closed.length) this.update();
    let shown = node;
    while (this.isFlat && shown.kept.length) shown = shown.kept[0];
    const top = this.lines.indexOf(shown) * ROW_HEIGHT;
    const lowest = Math.ceil((top + ROW_HEIGHT - this.scroller.clientHeight) / this.gearing);
    this.scroller.scrollTop = Math.min(
      top / this.gearing,
      Math.max(lowest, this.scroller.scrollTop),
    );
    this.draw();
  }

  press(event) {
    if (event.target !== this.grid || event.altKey || event.ctrlKey || event.metaKey) return;
    const { lines } = this;
    const index = lines.indexOf(this.selected);
    const node = lines[index];
    const page = Math.floor(this.scroller.clientHeight / ROW_HEIGHT) - 1;
    const go = (to) => this.onSelect(lines[Math.max(0, Math.min(lines.length - 1, to))]);
    const toggle = () => this.setOpen(node, !node.open);
    const act = {
      ArrowDown: () => go(index + 1),
      ArrowUp: () => go(index - 1),
      PageDown: () => go(index + page),
      PageUp: () => go(index - page),
      Home: () => go(0),
      End: () => go(lines.length),
      ArrowRight: () => (node.row ? null : node.open ? go(index + 1) : toggle()),
      ArrowLeft: () => {
        if (node.open && !node.row) toggle();
        else if (!this.isFlat && node.parent !== this.root) this.onSelect(node.parent);
      },
      Enter: toggle,
      " ": toggle,
      "*": () => this.setOpenBelow(node, true),
    }[event.key];
    if (!act || !lines.length) return;
    event.preventDefault();
    if (node || event.key === "End") act();
    else go(0);
  }
}
