import { rate } from "./dom.js";

/** The lines of every plot, in the order that the server sends them. */
export const lines = ["allowed", "refused", "would_refuse", "exempt"];

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** A plot of requests a second, which follows its box's size and the colour scheme. */
export class Plot {
  /**
   * A plot without point has no axes. Point hears the index under the pointer, or null.
   * @param {HTMLElement} box @param {(index: number | null) => void} [point]
   */
  constructor(box, point) {
    const axis = {
      show: Boolean(point), stroke: () => colour("soft"), font: `11px ${getComputedStyle(document.body).fontFamily}`,
      ticks: { show: false }, grid: { stroke: () => colour("line"), width: 1 },
    };
    /** @type {(plot: any, values: number[]) => string[]} */
    const clock = (_, values) => values.map((t) => new Date(t * 1000).toLocaleTimeString("en-GB"));
    /** @type {(plot: any, values: number[]) => string[]} */
    const rates = (_, values) => values.map(rate);
    /** @type {(plot: any, least: number, most: number) => number[]} */
    const minute = (_, least, most) => [Math.min(least, most - 15), most];
    /** @type {(plot: any, least: number, most: number) => number[]} */
    const fromZero = (_, least, most) => [0, Math.max(most * 1.1, 1)];
    this.plot = new (/** @type {any} */ (window).uPlot)({
      width: box.clientWidth, height: box.clientHeight, padding: point ? [8, 26, 0, 0] : [6, 0, 1, 0], legend: { show: false },
      cursor: { show: Boolean(point), y: false, drag: { x: false }, points: { show: false } },
      scales: { x: { range: minute }, y: { range: fromZero } },
      axes: [{ ...axis, grid: { show: false }, size: 24, space: 110, values: clock }, { ...axis, size: 42, values: rates }],
      series: [{}, ...lines.map((line) => ({
        stroke: () => colour(line), fill: () => `${colour(line)}1c`, width: point ? 2 : 1.5, points: { show: false },
        dash: line === "would_refuse" ? [6, 4] : undefined,
      }))],
      hooks: { setCursor: [(/** @type {any} */ plot) => point?.(plot.cursor.idx)] },
    }, [[], ...lines.map(() => [])], box);
    this.sizes = new ResizeObserver(() => this.plot.setSize({ width: box.clientWidth, height: box.clientHeight }));
    this.sizes.observe(box);
  }

  /**
   * A line that is 0 throughout is left out, or it would hide the others along the axis.
   * @param {number[]} times @param {number[][]} values
   */
  show(times, values) {
    this.plot.setData([times, ...values.map((line, i) => (line.some(Boolean) || (i === 0 && !values.flat().some(Boolean)) ? line : line.map(() => null)))]);
  }

  destroy() {
    this.sizes.disconnect();
    this.plot.destroy();
  }
}
