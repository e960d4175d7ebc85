// A bar chart of one figure over time.

import { h } from "./dom.js";

/** The most labels that the time axis has. */
const LABELS = 7;

/** Returns a round step, four of which reach `highest`. Counts need a whole step. */
function stepFor(highest, isWhole) {
  const least = Math.max(highest / 4, isWhole ? 1 : 0.01);
  const power = 10 ** Math.floor(Math.log10(least));
  const steps = [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].map((factor) => factor * power);
  return steps.find((step) => step >= least && (!isWhole || Number.isInteger(step)));
}

/**
 * Each of the `bars` has a `label`, a `value`, a `description`, and any `part` of its value that is
 * marked as bad. `format` writes a value on the axis.
 */
export function barChart(bars, { format, isWhole, tone }) {
  const step = stepFor(Math.max(...bars.map(({ value }) => value)), isWhole);
  const ticks = [4, 3, 2, 1, 0].map((count) => h("span", count ? format(count * step) : "0"));
  const every = Math.ceil(bars.length / LABELS);

  const column = ({ label, value, part, description }, index) => {
    const bad = h("span.part");
    const bar = h("span.column-bar", part > 0 && bad);
    bar.style.height = `${(25 * value) / step}%`;
    bar.hidden = !value;
    bad.style.height = `${(100 * part) / value}%`;
    const isLabelled = (bars.length - 1 - index) % every === 0;
    const tip = h(index < bars.length / 2 ? "span.tip" : "span.tip.late", description);
    return h("li", bar, tip, isLabelled && h("span.when", { "aria-hidden": true }, label));
  };
  const scale = h("div.scale", { "aria-hidden": true }, ...ticks);
  return h("div.bar-chart", { "data-tone": tone }, scale, h("ul", ...bars.map(column)));
}
