import { element, followDrag } from "./dom.js";

/**
 * A bar that sets the size of the pane after it, or with `sign` 1 of the pane before it.
 * @param {HTMLElement} pane
 * @param {"width" | "height"} side
 */
export function splitter(pane, side, sign = -1) {
  const bar = element("div", `hl-splitter hl-sets-${side}`);
  bar.addEventListener("pointerdown", (down) => {
    down.preventDefault();
    const start = pane.getBoundingClientRect()[side];
    followDrag(down, (dx, dy) => {
      pane.style[side] = `${Math.max(60, start + sign * (side === "width" ? dx : dy))}px`;
    });
  });
  return bar;
}
