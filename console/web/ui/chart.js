// A line chart of the last minutes.

import { UNKNOWN } from "../format.js";
import { h, svg } from "./dom.js";

/** @typedef {{ label: string, values: (number | null)[] }} Line A null leaves a gap. */

const [WIDTH, HEIGHT] = [560, 150];
const PLOT = { left: 62, right: WIDTH - 4, top: 8, bottom: HEIGHT - 22 };
const MINUTE_MS = 60_000;

/**
 * @param {string} title
 * @param {number[]} timesMs Of each line's values, oldest first.
 * @param {Line[]} lines
 * @param {(value: number) => string} format
 */
export function chart(title, timesMs, lines, format) {
  const nowMs = timesMs.at(-1) ?? 0;
  const minutes = Math.max(1, Math.ceil((nowMs - (timesMs[0] ?? 0)) / MINUTE_MS));
  const highest = Math.max(0, ...lines.flatMap((line) => line.values.map((value) => value ?? 0)));
  const top = roundUp(highest);
  /** @param {number} timeMs */
  const x = (timeMs) =>
    PLOT.right - ((PLOT.right - PLOT.left) * (nowMs - timeMs)) / (minutes * MINUTE_MS);
  /** @param {number} value */
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * value) / top;

  const grid = [0, top / 2, top].flatMap((value) => [
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
    (highest > 0 || value === 0) &&
      svg("text", { x: PLOT.left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
  ]);
  const times = [
    svg("text", { x: PLOT.left, y: HEIGHT - 4 }, `${minutes} min ago`),
    svg("text", { x: PLOT.right, y: HEIGHT - 4, "text-anchor": "end" }, "now"),
  ];
  const paths = lines.map(({ values }, index) => {
    // A stretch begins with a step of no length, so that a lone value shows as a dot.
    const steps = values.map((value, place) => {
      if (value === null) return "";
      const point = `${x(timesMs[place]).toFixed(1)},${y(value).toFixed(1)}`;
      return (values[place - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
    });
    return svg("path", { class: `line-${index}`, d: steps.join("") });
  });
  const legend = lines.map(({ label, values }, index) => {
    const latest = values.at(-1) ?? null;
    return h(
      "span",
      { class: `legend line-${index}` },
      `${label} `,
      h("b", {}, latest === null ? UNKNOWN : format(latest)),
    );
  });
  return h(
    "figure",
    { class: "card", "aria-label": title },
    h("figcaption", {}, h("h2", {}, title), legend),
    svg("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, "aria-hidden": "true" }, grid, times, paths),
  );
}

/**
 * To a number that is round, as is its half.
 * @param {number} value
 */
function roundUp(value) {
  if (value === 0) return 1;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * ([1, 2, 3, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
