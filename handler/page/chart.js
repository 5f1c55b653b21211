// A comparison's values through time: the new instances' mean against the old ones'.

import { h } from "./dom.js";
import { table } from "./parts.js";
import { clock, figure } from "./words.js";

/** @import { Chart } from "./types.js" */

/** The drawing is a square of this size, which the style sheet stretches. Its labels are HTML, and keep their size. */
const SIZE = 100;

/**
 * @param {string} name the check's
 * @param {Chart} chart
 */
export function chart(name, { start, step_seconds, new: changed, old }) {
  const known = [...changed, ...old].filter((value) => value !== null);
  if (known.length === 0) return null;
  const steps = Math.max(changed.length, old.length);
  const timeAt = (/** @type {number} */ step) => clock(Date.parse(start) + step * step_seconds * 1000);
  // The scale includes zero, so that a small difference looks small.
  const [bottom, top] = [Math.min(0, ...known), Math.max(0, ...known)];

  /** @type {(value: number, step: number) => string} */
  const point = (value, step) => {
    const [x, y] = [steps > 1 ? step / (steps - 1) : 0.5, 1 - (value - bottom) / (top - bottom || 1)];
    return `${(x * SIZE).toFixed(2)} ${(y * SIZE).toFixed(2)}`;
  };
  /** @param {(number | null)[]} values a time with no data breaks the line, and `h0` draws a lone value as a dot */
  const line = (values) =>
    values
      .map((value, step) => {
        if (value === null) return "";
        return typeof values[step - 1] === "number" ? `L${point(value, step)}` : `M${point(value, step)}h0`;
      })
      .join("");

  const cell = (/** @type {number | null | undefined} */ value) =>
    typeof value === "number" ? figure(value) : "no data";
  const rows = Array.from({ length: steps }, (_, step) => [
    timeAt(step),
    cell(changed[step]),
    cell(old[step]),
  ]);
  const description = `${name}, from ${timeAt(0)} to ${timeAt(steps - 1)}: new instances ${range(changed)}, old instances ${range(old)}`;
  return h(
    "div",
    { class: "chart" },
    h(
      "div",
      { class: "plot", role: "img", "aria-label": description },
      h("div", { class: "scale" }, h("small", {}, figure(top)), h("small", {}, figure(bottom))),
      h(
        "svg",
        { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none" },
        h("path", { class: "old", d: line(old) }),
        h("path", { class: "new", d: line(changed) }),
      ),
      h(
        "div",
        { class: "times" },
        h("small", {}, timeAt(0)),
        h("small", { class: "line new" }, "New"),
        h("small", { class: "line old" }, "Old"),
        h("small", {}, timeAt(steps - 1)),
      ),
    ),
    h("details", {}, h("summary", {}, "Values"), table(["Time", "New", "Old"], rows)),
  );
}

/** @param {(number | null)[]} values */
function range(values) {
  const known = values.filter((value) => value !== null);
  if (known.length === 0) return "have no data";
  return `lie between ${figure(Math.min(...known))} and ${figure(Math.max(...known))}`;
}
