// Drift by layer: a bar for each layer in the model's order, over bands that name the subtrees.

const MARGIN = { left: 52, top: 12 };
const BAND_HEIGHT = 19;
const MOST_BANDS = 3;
/** The strip between the bars and the bands, which shows what has no drift to draw. */
const STRIP_HEIGHT = 9;
const STRIP_KINDS = ["removed", "added", "shape", "dtype", "renamed"];

/** Maps a drift to a share of the plot's height. Where `isLog` is null, the values decide. */
function scaleFor(drifts, isLog) {
  const sorted = Float64Array.from(drifts.filter((x) => x > 0 && x < Infinity)).sort();
  const most = sorted.at(-1) ?? 1;
  isLog ??= most > 30 * sorted[sorted.length >> 1];
  if (isLog) {
    const high = Math.ceil(Math.log10(most));
    const low = Math.ceil(Math.log10(sorted[0] ?? 1) - 1.2);
    const step = Math.ceil((high - low) / 5);
    const ticks = [];
    for (let power = high; power >= low; power -= step) ticks.push(Number(`1e${power}`));
    return { isLog, ticks, share: (x) => (Math.log10(x) - low) / (high - low) };
  }
  const unit = 10 ** Math.floor(Math.log10(most / 5));
  const step = unit * ([1, 2, 5].find((times) => 5 * times * unit >= most) ?? 10);
  const steps = Math.ceil(most / step);
  const ticks = Array.from({ length: steps + 1 }, (_, i) => Number((i * step).toPrecision(3)));
  return { isLog, ticks, share: (x) => x / (steps * step) };
}

/** As much of a name as fits. Of numbered layers too narrow for that, every tenth is named. */
function labelFor(pen, name, width) {
  const fits = (text, room) => pen.measureText(text).width <= room - 4;
  const number = numberIn(name);
  if (number >= 0 && !fits("000", width)) {
    const isNamed = (fits("00", width) && number < 100) || number % 10 === 0;
    return isNamed ? number : "";
  }
  let letters = Math.min(name.length, Math.floor(width / 3));
  while (letters && !fits(shortened(name, letters), width)) letters--;
  return letters >= Math.min(3, name.length) ? shortened(name, letters) : "";
}

class Chart {
  byTensor = false;
  /** Null until the user chooses. */
  isLog = null;
  selected = null;
  hovered = null;

  constructor(root, onSelect) {
    this.top = this.root = root;
    this.onSelect = onSelect;
    this.canvas = byId("chart");
    this.canvas.addEventListener("pointermove", (event) => this.hover(event));
    this.canvas.addEventListener("pointerleave", () => this.hover(null));
    this.canvas.addEventListener("click", (event) => this.click(event));
    this.canvas.addEventListener("keydown", (event) => this.press(event));
    byId("log").addEventListener("click", () => {
      this.isLog = !this.scale.isLog;
      this.update();
    });
    byId("by-tensor").addEventListener("click", () => {
      this.byTensor = !this.byTensor;
      this.update();
    });
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  zoom(node) {
    this.top = node;
    this.update();
  }

  /** Bars and bands are `{node, begin, end}`, counted in bars. */
  update() {
    while (!this.top.sums.rows && this.top.parent) this.top = this.top.parent;
    this.bars = [];
    this.bands = [];
    this.places = new Map();
    // A name that everything shares, and that the crumbs can show, gets no band.
    let top = this.top;
    while (top.kept.length === 1 && !top.kept[0].row) top = top.kept[0];
    for (const child of top.kept) this.lay(child, 0);
    // A row of bands that would all be hairlines is left out.
    const isVisible = (place) => 500 * (place.end - place.begin) >= this.bars.length;
    this.bands = this.bands.filter((places) => places.some(isVisible));
    this.scale = scaleFor(
      this.bars.map((bar) => bar.drift),
      this.isLog,
    );

    byId("log").ariaPressed = this.scale.isLog;
    byId("by-tensor").ariaPressed = this.byTensor;
    const crumb = (node) =>
      button("link", () => this.zoom(node), node.parent ? keyText(node.name, 40) : "all");
    byId("crumbs").replaceChildren(...(top.parent ? top.lineage.map(crumb) : []));
    this.hover(null);
  }

  /** A layer is a node with a few tensors and nothing else, such as a weight and its bias. */
  lay(node, depth) {
    const begin = this.bars.length;
    const isLayer =
      !this.byTensor &&
      node.children?.length <= 8 &&
      node.children.every((child) => child.row && !child.name.includes("."));
    const place = { node, begin, end: begin + 1, drift: node.sums.drift };
    if (node.row || isLayer) {
      if (node.row && !node.row.type) return;
      if (node.row && !node.row.isWeight) place.drift = NaN;
      this.bars.push(place);
    } else {
      for (const child of node.kept) this.lay(child, depth + 1);
      place.end = this.bars.length;
      if (place.end === begin) return;
    }
    this.places.set(node, place);
    if (depth < MOST_BANDS) (this.bands[depth] ??= []).push(place);
  }

  /** Where a node is drawn, alone or as a part of its layer. */
  placeOf(node) {
    return this.places.get(node) ?? (node?.row ? this.places.get(node.parent) : undefined);
  }

  get baseline() {
    return this.canvas.clientHeight - this.bands.length * BAND_HEIGHT - STRIP_HEIGHT;
  }

  get barWidth() {
    return (this.canvas.clientWidth - MARGIN.left) / this.bars.length;
  }

  /** How many bars share a column, so that each column is two pixels wide or more. */
  get barsInColumn() {
    return Math.max(1, Math.ceil(2 / this.barWidth));
  }

  /** The bar that stands for the column which begins at `first`: the most alarming one. */
  worstFrom(first) {
    const rank = (bar) => (bar.node.sums.nonfinite ? Infinity : bar.drift || 0);
    const column = this.bars.slice(first, first + this.barsInColumn);
    return column.reduce((worst, bar) => (rank(bar) > rank(worst) ? bar : worst));
  }

  draw() {
    const { canvas } = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
    pen.textBaseline = "middle";
    const style = getComputedStyle(canvas);
    const ink = (name) => (pen.fillStyle = style.getPropertyValue(`--${name}`));

    const { barWidth, baseline } = this;
    for (const [place, colour] of [
      [this.hovered, "hover"],
      [this.placeOf(this.selected), "chosen"],
    ]) {
      if (!place) continue;
      ink(colour);
      const width = Math.max(3, (place.end - place.begin) * barWidth);
      pen.fillRect(MARGIN.left + place.begin * barWidth, 0, width, baseline);
    }
    if (this.bars.some((bar) => bar.drift > 0 || bar.node.sums.nonfinite)) {
      this.drawAxis(pen, ink);
    } else {
      ink("dim");
      pen.textAlign = "center";
      pen.fillText(
        "No floating-point tensor has drifted here.",
        canvas.clientWidth / 2,
        baseline / 2,
      );
    }
    this.drawBars(pen, ink);
    this.drawBands(pen, ink);
  }

  heightOf(drift) {
    return Math.min(1, this.scale.share(drift)) * (this.baseline - MARGIN.top);
  }

  drawAxis(pen, ink) {
    pen.textAlign = "right";
    for (const tick of this.scale.ticks) {
      const y = Math.round(this.baseline - this.heightOf(tick));
      ink("line");
      pen.fillRect(MARGIN.left, y, this.canvas.clientWidth, 1);
      ink("dim");
      const isPlain = tick === 0 || (tick >= 1e-4 && tick < 1e5);
      pen.fillText(isPlain ? tick : tick.toExponential(), MARGIN.left - 7, y);
    }
  }

  drawBars(pen, ink) {
    const { barWidth, baseline, barsInColumn } = this;
    const pitch = barWidth * barsInColumn;
    const width = Math.min(56, pitch > 4 ? pitch * 0.78 : pitch);
    for (let first = 0; first < this.bars.length; first += barsInColumn) {
      const x = MARGIN.left + first * barWidth + (pitch - width) / 2;
      const { drift, node } = this.worstFrom(first);
      const { nonfinite } = node.sums;
      if (drift > 0 || nonfinite) {
        // What is off the scale fills the plot, palely, and has a mark on top.
        const isOffScale = nonfinite || drift === Infinity;
        const height = isOffScale ? baseline - MARGIN.top : Math.max(1.5, this.heightOf(drift));
        ink(nonfinite ? "nonfinite" : isOffScale ? "second" : "value");
        pen.globalAlpha = isOffScale ? 0.55 : 1;
        pen.beginPath();
        pen.roundRect(x, baseline - height, width, height, width > 4 ? [2, 2, 0, 0] : 0);
        pen.fill();
        pen.globalAlpha = 1;
        pen.textAlign = "center";
        if (isOffScale) pen.fillText(nonfinite ? "▲" : "∞", x + width / 2, MARGIN.top / 2);
      }
      const column = this.bars.slice(first, first + barsInColumn);
      const kind = STRIP_KINDS.find((name) => column.some((bar) => bar.node.sums[name]));
      if (kind) {
        ink(kind);
        pen.fillRect(x, baseline + 2, width, STRIP_HEIGHT - 4);
      }
    }
  }

  drawBands(pen, ink) {
    const { barWidth, baseline } = this;
    pen.textAlign = "center";
    this.bands.forEach((places, depth) => {
      const y = baseline + STRIP_HEIGHT + (this.bands.length - 1 - depth) * BAND_HEIGHT;
      const labels = [];
      for (const place of places) {
        const x = MARGIN.left + place.begin * barWidth + 1;
        const width = (place.end - place.begin) * barWidth - 2;
        if (width < 2) continue;
        ink(place === this.hovered || place.node === this.selected ? "chosen" : "band");
        pen.beginPath();
        pen.roundRect(x, y, width, BAND_HEIGHT - 2, 3);
        pen.fill();
        labels.push([labelFor(pen, place.node.name, width), x + width / 2]);
      }
      ink("text");
      for (const [label, x] of labels) pen.fillText(label, x, y + BAND_HEIGHT / 2);
    });
  }

  placeAt({ offsetX, offsetY }) {
    const index = Math.floor((offsetX - MARGIN.left) / this.barWidth);
    if (!this.bars[index]) return null;
    const band = Math.floor((offsetY - this.baseline - STRIP_HEIGHT) / BAND_HEIGHT);
    if (band < 0) return this.worstFrom(index - (index % this.barsInColumn));
    return this.bands[this.bands.length - 1 - band]?.find((p) => p.begin <= index && index < p.end);
  }

  hover(event) {
    const tip = byId("tip");
    this.hovered = event && this.placeAt(event);
    tip.hidden = !this.hovered;
    if (this.hovered) {
      const { node } = this.hovered;
      tip.replaceChildren(
        element("div", "clip", keyText(node.path)),
        element("div", "note", factsOf(node)),
      );
      const isRight = event.offsetX > this.canvas.clientWidth / 2;
      tip.style.left = `${Math.max(0, event.offsetX + (isRight ? -tip.offsetWidth - 16 : 16))}px`;
    }
    this.draw();
  }

  click(event) {
    const place = this.placeAt(event);
    if (!place) return;
    this.onSelect(place.node);
    if (event.offsetY > this.baseline + STRIP_HEIGHT && !place.node.row) this.zoom(place.node);
  }

  press(event) {
    const place = this.placeOf(this.selected);
    const select = (index) => this.bars[index] && this.onSelect(this.bars[index].node);
    const zoomIn = () => {
      const next = place?.node.lineage.find((node) => this.places.has(node));
      if (next && !next.row) this.zoom(next);
    };
    const act = {
      ArrowLeft: () => select((place?.begin ?? this.bars.length) - 1),
      ArrowRight: () => select(place?.end ?? 0),
      ArrowDown: zoomIn,
      ArrowUp: () => this.zoom(this.top.parent ?? this.root),
    }[event.key];
    if (!act || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    act();
  }
}
