import { element, swatch } from "./dom.js";

const MARKS = [
  ["<=5", "a dynamic size, at most 5; select the node to light its path"],
  ["4 of ≤5", "the real size in a trace; ░ is padding"],
  ["32 × block", "a group: + expands it here, ↗ opens it"],
  ["▸ body", "a called computation; a click expands it"],
  ["1: x = 0", "operand 1 is folded into a chip"],
  ["↑ x  ↓ y", "an edge that is cut; a click goes to its other end"],
  ["×12", "an edge that stands for 12 values"],
  ["orange ring", "made by the chosen Python line; if dashed, it holds what is"],
  ["● ▲", "an error, a warning"],
];
const SHORTCUTS = [
  ["/", "search"],
  ["arrows", "go from node to node; with Shift, pan"],
  ["Enter, O", "expand, open"],
  ["U", "go up"],
  ["N, P", "the next or previous instruction of a Python line"],
  ["[ ]", "back, forward"],
  ["+ − 0", "zoom in, out, to fit; or Ctrl and the wheel"],
  ["Shift-click", "the paths from the selected node"],
  ["F", "full screen"],
  ["Esc", "clear the selection"],
  ["Ctrl+M", "give the keys back to the notebook"],
];

/** @param {[string, string][]} kinds */
export function legend(kinds) {
  /** @type {(title: string, rows: (string | Node)[][]) => HTMLElement} */
  const table = (title, rows) => {
    const cells = rows.flatMap(([mark, words]) => [
      element("b", "", mark),
      element("span", "", words),
    ]);
    const heading = element("div", "hl-heading", title);
    return element("div", "", heading, element("div", "hl-pairs", ...cells));
  };
  const colours = kinds.map(([kind, words]) => [swatch(kind), words]);
  const tables = [table("Colours", colours), table("Marks", MARKS), table("Keys", SHORTCUTS)];
  const made = element("div", "hl-legend", ...tables);
  made.hidden = true;
  return made;
}

/** @param {import("./types.js").Layer | undefined} layer */
export function scaleOf(layer) {
  if (!layer) return [];
  const swatches = layer.swatches.flatMap(([colour, words]) => [
    swatch(colour),
    words && ` ${words} `,
  ]);
  return [`${layer.title} `, ...swatches];
}
