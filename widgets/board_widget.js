import { barsWithin } from "./bars.js";
import { Board } from "./board.js";
import { guardKeys } from "./guard.js";
import { keepHearing } from "./hearing.js";
import { unpack } from "./packed.js";
import { Requests, stillHider } from "./requests.js";
import { themeAround } from "./theme.js";

const PICTURE_DELAY = 1500;

/** @param {{model: import("./widget.js").Model, el: HTMLElement}} context */
async function render({ model, el }) {
  keepHearing(model);
  guardKeys();
  const tabs = await unpack(model.get("_tabs"));
  const requests = new Requests(model);
  const board = new Board({
    tabs,
    graphs: model.get("_graphs"),
    select: (graph, instruction) => requests.ask({ select: [graph, instruction] }),
    detail: async (tab, from, to) => {
      const bars = await requests.ask({ detail: [tab, from, to] });
      return { bars: barsWithin(bars, from, to), isFinest: false };
    },
  });
  const update = () => board.showing(model.get("_graph"));
  el.append(stillHider(model), board.root);
  model.on("change:_graph", update);
  update();

  // Python cannot paint a plotly figure, so the picture for the saved notebook is made here.
  const keepPicture = async () => {
    const [chart] = board.charts;
    await chart?.refresh();
    if (!chart?.root.clientWidth) return;
    requests.ask({ picture: [await chart.picture(), themeAround(board.root)] }).catch(() => {});
  };
  const timer = setTimeout(keepPicture, PICTURE_DELAY);
  return () => {
    clearTimeout(timer);
    model.off("change:_graph", update);
    requests.dispose();
    board.dispose();
  };
}

export default { render };
