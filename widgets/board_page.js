import { savedBars } from "./bars.js";
import { Board } from "./board.js";
import { element } from "./dom.js";
import { guardKeys } from "./guard.js";
import { supplyPlotly } from "./library.js";
import { bytesOf, unpack } from "./packed.js";
import { SavedFile } from "./saved.js";
import { Viewer } from "./viewer.js";

/**
 * What `hlo_lab/viewer/dashboard/page.py` puts in a file. The first two are packed.
 * @typedef {object} SavedBoard
 * @property {string} plotly
 * @property {string} tabs
 * @property {{key: string, packed?: string, excuse?: string}[]} graphs
 */

/** @param {string} packed */
async function viewerOf(packed) {
  const saved = await unpack(packed);
  /** @type {Viewer} */
  const viewer = new Viewer(new SavedFile(saved, () => viewer.update()));
  return viewer;
}

/** @param {HTMLScriptElement} script */
async function mount(script) {
  /** @type {SavedBoard} */
  const saved = JSON.parse(script.text);
  const stage = element("div", "");
  // In a file of its own, the report is the body's child and has no notebook to guard.
  if (script.parentElement?.parentElement !== document.body) guardKeys();
  script.replaceWith(stage);
  if (saved.plotly) supplyPlotly(bytesOf(saved.plotly));
  /** @type {import("./chart.js").Tab[]} */
  const tabs = await unpack(saved.tabs);
  const details = tabs.map(({ zoom }) => zoom && savedBars(zoom));
  /** @type {Map<string, Promise<Viewer>>} */
  const viewers = new Map();
  const board = new Board({
    tabs,
    graphs: saved.graphs.map(({ key }) => key),
    detail: async (tab, from, to) => details[tab]?.(from, to) ?? { bars: [], isFinest: true },
    select: async (key, select) => {
      const { packed, excuse } = saved.graphs.find((graph) => graph.key === key) ?? {};
      if (!packed) throw Error(excuse);
      const opening = viewers.get(key) ?? viewerOf(packed);
      viewers.set(key, opening);
      const viewer = await opening;
      if (!viewer.root.isConnected) stage.replaceChildren(viewer.root);
      viewer.update();
      board.showing(key);
      if (select) await viewer.host.move({ select });
    },
  });
  stage.before(board.root);
  if (saved.graphs.length) board.select(saved.graphs[0].key, "");
}

for (const script of document.querySelectorAll("script.hl-board-data")) {
  mount(/** @type {HTMLScriptElement} */ (script));
}
