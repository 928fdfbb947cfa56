import { traceColumns } from "./bars.js";
import { element } from "./dom.js";
import { plotly } from "./library.js";

/**
 * A figure as plotly writes it.
 * @typedef {{title: string, data: any[], layout: any, zoom?: import("./bars.js").Zoom}} Tab
 */

/**
 * @typedef {object} ChartHost
 * @property {(customdata: unknown) => boolean} choose Says whether that named an instruction.
 * @property {(from: number, to: number) => Promise<Detail>} detail
 * @property {(words: string) => void} say
 */

/** @typedef {{bars: import("./bars.js").Bar[], isFinest: boolean}} Detail */

const PLOT_CONFIG = {
  displaylogo: false,
  doubleClick: "reset",
  modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d", "sendChartToCloud"],
  showTips: false,
  typesetMath: false,
};
const CLEAR = "rgba(0,0,0,0)";
const GRID = "rgba(128,128,128,0.22)";
const ZOOM_FOR_MORE = "Drag across the faint bars to see their events.";
const NO_MORE = "This file holds no finer detail here. A notebook or the Perfetto export has all.";
const ALL_SHOWN = "Each bar is one event. Drag to zoom in, and double-click to go back.";

/** One figure, drawn when it is first seen. */
export class Chart {
  /**
   * @param {Tab} tab
   * @param {ChartHost} host
   */
  constructor(tab, host) {
    this.tab = tab;
    this.host = host;
    /** @type {any} plotly adds its own methods. */
    this.root = element("div", "hl-chart");
    this.root.style.height = `${tab.layout.height ?? 450}px`;
    this.ink = "";
    this.width = 0;
    this.zooms = 0;
    this.note = tab.zoom ? (tab.zoom.isMerged ? ZOOM_FOR_MORE : ALL_SHOWN) : "";
    this.work = Promise.resolve();
  }

  /** Draws, or catches up with the width and the theme. Calls never overlap. */
  refresh() {
    this.work = this.work.then(() => this.draw()).catch((error) => this.host.say(error.message));
    return this.work;
  }

  async draw() {
    const { root, tab } = this;
    const library = await plotly();
    const [width, ink] = [root.clientWidth, getComputedStyle(root).color];
    if (!width || (width === this.width && ink === this.ink)) return;
    const isNew = !this.width;
    [this.width, this.ink] = [width, ink];
    const look = { width: tab.layout.width ?? width, template: inked(tab.layout.template, ink) };
    if (!isNew) return library.relayout(root, look);
    await library.newPlot(root, tab.data, { ...tab.layout, ...look }, PLOT_CONFIG);
    const choose = (/** @type {any} */ { points }) =>
      points.some((/** @type {any} */ point) => this.host.choose(point.customdata));
    root.on("plotly_click", choose);
    // Returning false keeps a single op from filling the whole map.
    root.on("plotly_treemapclick", (/** @type {any} */ click) => !choose(click));
    root.on("plotly_relayout", (/** @type {object} */ change) => {
      if (Object.keys(change).some((key) => key.startsWith("xaxis."))) this.refine();
    });
  }

  async refine() {
    const { zoom } = this.tab;
    if (!zoom) return;
    this.zooms += 1;
    const [request, [from, to]] = [this.zooms, this.root.layout.xaxis.range];
    const { bars, isFinest } = await this.host.detail(from, to);
    if (request !== this.zooms) return;
    await (await plotly()).restyle(this.root, traceColumns(bars, zoom, from, to), [0]);
    const isMerged = bars.some(({ of, place }) => of.counts[place] > 1);
    this.note = isMerged ? (isFinest ? NO_MORE : ZOOM_FOR_MORE) : ALL_SHOWN;
    this.host.say("");
  }

  /** @returns {Promise<string>} A PNG on a clear ground, as a data URL. */
  async picture() {
    const size = { width: this.width, height: this.root.clientHeight };
    return (await plotly()).toImage(this.root, { format: "png", ...size });
  }

  async dispose() {
    if (this.width) (await plotly()).purge(this.root);
  }
}

/**
 * The template, for a clear ground and the page's own colour of text.
 * @param {any} template
 * @param {string} ink
 */
function inked(template, ink) {
  const layout = template?.layout ?? {};
  const lines = { gridcolor: GRID, linecolor: GRID, zerolinecolor: GRID };
  return {
    ...template,
    layout: {
      ...layout,
      paper_bgcolor: CLEAR,
      plot_bgcolor: CLEAR,
      font: { ...layout.font, color: ink },
      xaxis: { ...layout.xaxis, ...lines },
      yaxis: { ...layout.yaxis, ...lines },
      legend: { ...layout.legend, bgcolor: CLEAR },
      modebar: { bgcolor: CLEAR, color: "#8b96a3", activecolor: ink },
      annotationdefaults: { ...layout.annotationdefaults, arrowcolor: ink },
      shapedefaults: { ...layout.shapedefaults, line: { color: ink } },
    },
  };
}
