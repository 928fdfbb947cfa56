import { areaOf, element } from "./dom.js";

const MINIMAP_WIDTH = 120;
const MINIMAP_HEIGHT = 220;

/** The whole drawing in a corner, with the part in sight marked. A click or drag goes there. */
export class Minimap {
  /** @param {import("./viewport.js").Viewport} viewport */
  constructor(viewport) {
    this.viewport = viewport;
    this.canvas = element("canvas", "");
    this.marker = element("div", "hl-marker");
    this.root = element("div", "hl-minimap", this.canvas, this.marker);
    this.scale = 1;
    /** @param {PointerEvent} event */
    const go = (event) => {
      if (event.buttons !== 1) return;
      this.root.setPointerCapture(event.pointerId);
      const { left, top } = this.canvas.getBoundingClientRect();
      viewport.centre((event.clientX - left) / this.scale, (event.clientY - top) / this.scale);
    };
    this.root.addEventListener("pointerdown", go);
    this.root.addEventListener("pointermove", go);
  }

  paint() {
    const { width, height } = this.viewport.size;
    this.scale = Math.min(MINIMAP_WIDTH / width, MINIMAP_HEIGHT / height);
    this.canvas.width = Math.ceil(width * this.scale * 2);
    this.canvas.height = Math.ceil(height * this.scale * 2);
    this.canvas.style.width = `${this.canvas.width / 2}px`;
    const pen = this.canvas.getContext("2d");
    if (!pen) return;
    pen.scale(this.scale * 2, this.scale * 2);
    for (const node of this.viewport.sheet.querySelectorAll(".hl-node")) {
      const area = areaOf(node);
      pen.fillStyle = node.querySelector(".hl-box")?.getAttribute("stroke") ?? "gray";
      pen.fillRect(area.x, area.y, area.width, area.height);
    }
  }

  follow() {
    const { visible, size } = this.viewport;
    this.root.hidden = visible.width + 1 >= size.width && visible.height + 1 >= size.height;
    Object.assign(this.marker.style, {
      left: `${visible.x * this.scale}px`,
      top: `${visible.y * this.scale}px`,
      width: `${visible.width * this.scale}px`,
      height: `${visible.height * this.scale}px`,
    });
  }
}
