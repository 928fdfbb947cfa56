import { onKeys } from "./dom.js";

const PAN_PIXELS = 80;
/** @type {Record<string, [number, number]>} */
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * Gives the explorer its shortcuts.
 * @param {import("./viewer.js").Viewer} viewer
 */
export function listenToKeys(viewer) {
  onKeys(viewer.frame, (event) => actionOf(viewer, event));
}

/**
 * What a key does, if anything.
 * @param {import("./viewer.js").Viewer} viewer
 * @param {KeyboardEvent} event
 * @returns {(() => void) | undefined}
 */
function actionOf(viewer, { key, target, ctrlKey, metaKey, shiftKey }) {
  const { graph, source, line } = viewer;
  const { viewport } = graph;
  if (ctrlKey || metaKey) return undefined;
  if (target instanceof HTMLInputElement || target instanceof HTMLSelectElement) {
    return key === "Escape" ? () => viewport.frame.focus() : undefined;
  }
  if (target === viewport.frame && Object.hasOwn(DIRECTIONS, key)) {
    const [dx, dy] = DIRECTIONS[key];
    return () => (shiftKey ? viewport.pan(dx * PAN_PIXELS, dy * PAN_PIXELS) : graph.step(dx, dy));
  }
  if (target === source.sheet && Object.hasOwn(DIRECTIONS, key)) {
    const [dx, dy] = DIRECTIONS[key];
    return () => (dy ? source.pickNext(dy) : line.step(dx));
  }
  if (key === "Enter" && target === source.sheet) return () => line.step(shiftKey ? -1 : 1);
  if (key === "Enter") return target === viewport.frame ? () => graph.press("expand") : undefined;
  return new Map([
    ["/", () => viewer.search.input.focus()],
    ["o", () => graph.press("focus")],
    ["u", () => viewer.goUp()],
    ["n", () => line.step(1)],
    ["p", () => line.step(-1)],
    ["[", () => viewer.trail.step(-1)],
    ["]", () => viewer.trail.step(1)],
    ["+", () => viewport.zoom(1.25)],
    ["=", () => viewport.zoom(1.25)],
    ["-", () => viewport.zoom(0.8)],
    ["0", () => viewport.fit()],
    ["f", () => viewer.toggleFullScreen()],
    ["?", () => viewer.toggleLegend()],
    ["escape", () => viewer.escape()],
  ]).get(key.toLowerCase());
}
