import { unpack } from "./packed.js";

/**
 * Bars as `hlo_lab/report/charts/spans.py` sends them, a column for each field. Times are in ns.
 * @typedef {object} Bars
 * @property {number[]} gaps From the end of the bar before.
 * @property {number[]} lengths
 * @property {number[]} rows
 * @property {number[]} counts How many events each stands for.
 * @property {number[]} kinds
 * @property {[graph: string, instruction: string, name: string, colour: string][]} legend By kind.
 */

/** @typedef {{start: number, end: number, place: number, of: Bars}} Bar Times are in seconds. */

/**
 * What a figure's `zoom` says of it.
 * @typedef {object} Zoom
 * @property {number[]} middles Of each row.
 * @property {number[]} heights
 * @property {number} most How many bars to draw at once.
 * @property {number} pixels
 * @property {number} letters How many fit across.
 * @property {number} pale The opacity of a merged bar.
 * @property {boolean} isMerged Whether any bar of the first view is.
 * @property {string[]} [levels] In a saved file: the whole range, ever finer.
 */

/**
 * @param {Bars} bars
 * @param {number} from
 * @param {number} to
 */
export function barsWithin(bars, from, to) {
  /** @type {Bar[]} */
  const found = [];
  let clock = 0;
  bars.gaps.forEach((gap, place) => {
    const start = (clock + gap) / 1e9;
    clock += gap + bars.lengths[place];
    const end = clock / 1e9;
    if (start <= to && end >= from) found.push({ start, end, place, of: bars });
  });
  return found;
}

/**
 * Answers a zoom with no kernel, from the finest level that is not too much to draw.
 * @param {Zoom} zoom
 */
export function savedBars({ levels = [], most }) {
  /** @type {Promise<Bars>[]} */
  const opened = [];
  return async (/** @type {number} */ from, /** @type {number} */ to) => {
    /** @type {Bar[]} */
    let best = [];
    for (const [number, level] of levels.entries()) {
      opened[number] ??= unpack(level);
      const found = barsWithin(await opened[number], from, to);
      if (number && found.length > 1.5 * most) return { bars: best, isFinest: false };
      best = found;
    }
    return { bars: best, isFinest: true };
  };
}

/**
 * The trace's columns, by the rules of `_trace` in `hlo_lab/report/charts/spans.py`.
 * @param {Bar[]} bars
 * @param {Zoom} zoom
 * @param {number} from
 * @param {number} to
 */
export function traceColumns(bars, zoom, from, to) {
  const drawn = bars.map(({ start, end, place, of }) => {
    const [graph, instruction, name, colour] = of.legend[of.kinds[place]];
    const [row, count, base] = [of.rows[place], of.counts[place], Math.max(start, from)];
    const length = Math.max(Math.min(end, to) - base, (to - from) / zoom.pixels);
    const room = Math.floor((length / (to - from)) * zoom.letters);
    const isNamed = count === 1 && room > 3 && zoom.heights[row] > 0.5;
    const others = count > 1 ? ` and ${(count - 1).toLocaleString("en")} shorter` : "";
    return {
      base,
      x: length,
      y: zoom.middles[row],
      width: zoom.heights[row],
      text: isNamed ? name.slice(0, room).replace(/&[^;]*$/, "") : "",
      customdata: [graph, instruction, name + others, start, of.lengths[place] / 1e9],
      "marker.color": colour,
      "marker.opacity": count > 1 ? zoom.pale : 1,
    };
  });
  const keys = ["base", "x", "y", "width", "text", "customdata", "marker.color", "marker.opacity"];
  const column = (/** @type {string} */ key) => drawn.map((bar) => Reflect.get(bar, key));
  return Object.fromEntries(keys.map((key) => [key, [column(key)]]));
}
