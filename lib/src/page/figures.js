// Turning figures into text, and text into elements. Nothing from a file ever becomes markup.

const byId = (id) => document.getElementById(id);

/** Strings among the children become text nodes. */
function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

function button(className, onClick, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", onClick);
  return made;
}

const shortened = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Isolated, so that a right-to-left key cannot reorder what stands beside it. */
function keyText(text, most = 300) {
  const made = element("bdi", "", shortened(text, most));
  made.dir = "ltr";
  return made;
}

const WHOLE = new Intl.NumberFormat("en");
const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const counted = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;

function figure(value) {
  if (Number.isNaN(value)) return "";
  if (value === Infinity) return "∞";
  if (value === 0) return "0";
  return value < 1e-4 || value >= 999.5 ? value.toExponential(1) : value.toPrecision(3);
}

/** Rounding never makes it look like none or all. */
function percent(share) {
  if (Number.isNaN(share)) return "";
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share < 1 && share > 0.999) return ">99.9%";
  return `${Number((100 * share).toFixed(1))}%`;
}

const KIND_LABELS = new Map([
  ["nonfinite", "NaN/Inf"],
  ["value", "changed"],
  ["added", "added"],
  ["removed", "removed"],
  ["renamed", "renamed"],
  ["shape", "shape"],
  ["dtype", "dtype"],
  ["equal", "equal"],
]);

/** What a row holds, or how that changed. */
function contentOf(row) {
  const both = row.before && row.after ? `${row.before} → ${row.after}` : "";
  return both || row.type || row.before || row.after;
}

/** All that is known of a node, in words. */
function factsOf(node) {
  const { row, sums } = node;
  const facts = [];
  for (const [kind, label] of KIND_LABELS) {
    if (sums[kind]) facts.push(row ? label : `${WHOLE.format(sums[kind])} ${label}`);
  }
  if (row?.former) facts.push(`was ${row.former}`);
  if (row) facts.push(contentOf(row));
  if (sums.differing) {
    facts.push(`${WHOLE.format(sums.differing)} of ${counted(sums.compared, "element")} differ`);
  }
  if (sums.differing && sums.measured) {
    facts.push(`drift ${figure(sums.drift) || "too large to measure"}`);
    if (sums.aa === 0 && sums.dd > 0) facts.push("A is all zeros");
    if (sums.nonfinite) facts.push("drift leaves out NaN and Inf");
  }
  return shortened(facts.filter(Boolean).join(" · "), 1000);
}
