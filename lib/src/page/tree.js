// The data as a tree of keys, with the figures of each subtree under the current filter.

/** Sums over rows. A and B are the two sides and D is B - A, so `dd` is the square of its norm. */
class Sums {
  rows = 0;
  elements = 0;
  compared = 0;
  differing = 0;
  // How many rows have each kind.
  nonfinite = 0;
  value = 0;
  added = 0;
  removed = 0;
  renamed = 0;
  shape = 0;
  dtype = 0;
  equal = 0;
  // How many have the figures below.
  measured = 0;
  aa = 0;
  bb = 0;
  ab = 0;
  dd = 0;
  largest = 0;

  add(other, withFigures) {
    this.rows += other.rows;
    this.elements += other.elements;
    this.compared += other.compared;
    this.differing += other.differing;
    this.nonfinite += other.nonfinite;
    this.value += other.value;
    this.added += other.added;
    this.removed += other.removed;
    this.renamed += other.renamed;
    this.shape += other.shape;
    this.dtype += other.dtype;
    this.equal += other.equal;
    if (!withFigures) return;
    this.measured += other.measured;
    this.aa += other.aa;
    this.bb += other.bb;
    this.ab += other.ab;
    this.dd += other.dd;
    this.largest = Math.max(this.largest, other.largest);
  }

  // Each of these is NaN where there is no such figure.
  get drift() {
    if (!this.measured) return NaN;
    return this.dd === 0 ? 0 : Math.sqrt(this.dd / this.aa);
  }
  get cosine() {
    return this.aa && this.bb ? this.ab / (Math.sqrt(this.aa) * Math.sqrt(this.bb)) : NaN;
  }
  get maxAbs() {
    return this.measured ? this.largest : NaN;
  }
  get share() {
    return this.differing / this.compared;
  }
}

const NOTHING = new Sums();

/** The fields are as diff_page.cc writes them. Those at the end are left out where unknown. */
function rowOf(fields) {
  const [path, kind, order, former, type, before, after, isWeight, elements] = fields;
  const [differing, aa, bb = aa, ab = aa, dd = 0, largest = 0] = fields.slice(9).map(Number);
  const sums = new Sums();
  sums.rows = sums[kind] = 1;
  sums.renamed = former ? 1 : 0;
  sums.elements = elements;
  if (differing !== undefined) {
    sums.compared = elements;
    sums.differing = differing;
  }
  if (aa !== undefined) {
    Object.assign(sums, { measured: 1, aa, bb, ab, dd, largest });
    sums.nonfinite = largest === Infinity ? 1 : 0;
  }
  return { path, kind, order, former, type, before, after, isWeight, sums };
}

/** A leaf has a `row`, and any other node has `children`. */
class KeyNode {
  sums = NOTHING;
  /** The children that pass the filter, in the model's order. */
  kept = [];
  open = false;

  constructor(parent, name, path, row) {
    this.parent = parent;
    this.name = name;
    this.path = path;
    this.row = row;
    this.children = row ? null : [];
    parent?.children.push(this);
  }

  /** From the root down to this node. */
  get lineage() {
    return this.parent ? [...this.parent.lineage, this] : [this];
  }
}

/** Past this depth, the rest of a key is one name, so that no key can exhaust the stack. */
const DEEPEST = 40;

function treeOf(rows) {
  const root = new KeyNode(null, "", "", null);
  const groups = new Map();
  for (const row of rows) {
    const { path } = row;
    let parent = root;
    let start = 0;
    for (let depth = 0; depth < DEEPEST && path !== "."; depth++) {
      const dot = path.indexOf(".", start);
      if (dot < 0) break;
      const prefix = path.slice(0, dot);
      let group = groups.get(prefix);
      if (!group)
        groups.set(prefix, (group = new KeyNode(parent, path.slice(start, dot), prefix, null)));
      parent = group;
      start = dot + 1;
    }
    new KeyNode(parent, path.slice(start), path, row);
  }
  tidy(root);
  return root;
}

/** The number that a name's first segment is, or NaN. */
const numberIn = (name) => Number(/^\d+(?=\.|$)/.exec(name)?.[0]);

/** Joins each chain of only children into one node, and puts layer 2 before layer 10. */
function tidy(group) {
  group.children = group.children.map((child) => {
    while (child.children?.length === 1) {
      const [only] = child.children;
      only.name = `${child.name}.${only.name}`;
      child = only;
    }
    child.parent = group;
    if (child.children) tidy(child);
    return child;
  });
  const numberOf = (node) => numberIn(node.name);
  const isNumbered = (node) => !Number.isNaN(numberOf(node));
  const numbered = group.children.filter(isNumbered).sort((a, b) => numberOf(b) - numberOf(a));
  group.children = group.children.map((child) => (isNumbered(child) ? numbered.pop() : child));
}

/** Sets `sums` and `kept` throughout. Counters such as num_batches_tracked stay out of a drift. */
function applyFilter(node, passes) {
  if (node.row) {
    node.sums = passes(node.row) ? node.row.sums : NOTHING;
    return;
  }
  node.kept = [];
  node.sums = NOTHING;
  for (const child of node.children) {
    applyFilter(child, passes);
    if (!child.sums.rows) continue;
    if (node.kept.push(child) === 1) node.sums = new Sums();
    node.sums.add(child.sums, !child.row || child.row.isWeight);
  }
}

/** Visits the kept nodes below `node`, and below each one for which `visit` returns true. */
function descend(node, visit) {
  for (const child of node.kept) if (visit(child)) descend(child, visit);
}

/** Text matches anywhere in a key, in either case, and `*` stands for any text. */
function matcherOf(query) {
  const pieces = query.trim().toLowerCase().split("*").filter(Boolean);
  if (!pieces.length) return () => true;
  return (key) => {
    const text = key.toLowerCase();
    let at = 0;
    for (const piece of pieces) {
      at = text.indexOf(piece, at);
      if (at < 0) return false;
      at += piece.length;
    }
    return true;
  };
}
