import { element, sizeOf } from "./dom.js";

const LARGEST_SCALE = 3;
const READABLE_SCALE = 0.8;
const DRAG_PIXELS = 4;

/** Pans and zooms a drawing with a CSS transform, which the browser does without repainting. */
export class Viewport {
  /** @param {() => void} onMove */
  constructor(onMove) {
    this.onMove = onMove;
    this.sheet = element("div", "hl-sheet");
    this.frame = element("div", "hl-frame", this.sheet);
    this.frame.tabIndex = 0;
    this.size = { width: 1, height: 1 };
    this.x = 0;
    this.y = 0;
    this.scale = 1;
    /** Whether the pointer moved since it went down, so that the click after it is no click. */
    this.dragged = false;
    this.frame.addEventListener("pointerdown", (event) => this.drag(event));
    this.frame.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    this.frame.addEventListener("keydown", (event) => this.key(event));
  }

  /** @param {string} svg */
  load(svg) {
    this.sheet.innerHTML = svg;
    this.size = sizeOf(this.sheet.firstElementChild);
  }

  /** The part of the drawing that is in sight. */
  get visible() {
    return {
      x: -this.x / this.scale,
      y: -this.y / this.scale,
      width: this.frame.clientWidth / this.scale,
      height: this.frame.clientHeight / this.scale,
    };
  }

  get fittingScale() {
    const { clientWidth, clientHeight } = this.frame;
    return Math.min(1, clientWidth / this.size.width, clientHeight / this.size.height);
  }

  fit() {
    this.centre(this.size.width / 2, this.size.height / 2, this.fittingScale);
  }

  /**
   * Shows all of the drawing if that is readable, and otherwise the part around `area`.
   * @param {import("./types.js").Area} area
   */
  open(area) {
    const scale = Math.max(this.fittingScale, READABLE_SCALE);
    /** @type {(wanted: number, span: number, whole: number) => number} */
    const within = (wanted, span, whole) =>
      span >= whole ? whole / 2 : Math.min(Math.max(wanted, span / 2), whole - span / 2);
    this.centre(
      within(area.x + area.width / 2, this.frame.clientWidth / scale, this.size.width),
      within(area.y + area.height / 2, this.frame.clientHeight / scale, this.size.height),
      scale,
    );
  }

  /** @param {import("./types.js").Area} area */
  reveal(area) {
    const seen = this.visible;
    const inside =
      area.x >= seen.x &&
      area.y >= seen.y &&
      area.x + area.width <= seen.x + seen.width &&
      area.y + area.height <= seen.y + seen.height;
    if (!inside) this.centre(area.x + area.width / 2, area.y + area.height / 2);
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  centre(x, y, scale = this.scale) {
    this.scale = scale;
    this.moveTo(this.frame.clientWidth / 2 - x * scale, this.frame.clientHeight / 2 - y * scale);
  }

  /**
   * Keeps the point at (x, y) of the frame where it is.
   * @param {number} factor
   */
  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const scale = Math.min(LARGEST_SCALE, Math.max(this.fittingScale / 2, this.scale * factor));
    const ratio = scale / this.scale;
    this.scale = scale;
    this.moveTo(x - (x - this.x) * ratio, y - (y - this.y) * ratio);
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  moveTo(x, y) {
    this.x = x;
    this.y = y;
    this.sheet.style.transform = `translate(${x}px, ${y}px) scale(${this.scale})`;
    this.onMove();
  }

  /** @param {PointerEvent} down */
  drag(down) {
    if (down.button !== 0) return;
    const [startX, startY] = [this.x, this.y];
    const gesture = new AbortController();
    this.dragged = false;
    /** @param {PointerEvent} move */
    const follow = (move) => {
      const [dx, dy] = [move.clientX - down.clientX, move.clientY - down.clientY];
      this.dragged ||= Math.hypot(dx, dy) > DRAG_PIXELS;
      if (!this.dragged) return;
      this.frame.classList.add("hl-dragging");
      this.moveTo(startX + dx, startY + dy);
    };
    const finish = () => {
      gesture.abort();
      this.frame.classList.remove("hl-dragging");
    };
    window.addEventListener("pointermove", follow, { signal: gesture.signal });
    window.addEventListener("pointerup", finish, { signal: gesture.signal });
    window.addEventListener("pointercancel", finish, { signal: gesture.signal });
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    // Until the graph has been clicked, the wheel scrolls the notebook.
    if (!event.ctrlKey && !event.metaKey && !this.frame.matches(":focus")) return;
    event.preventDefault();
    const pixels =
      event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? event.deltaY : event.deltaY * 30;
    const { left, top } = this.frame.getBoundingClientRect();
    this.zoom(Math.exp(-pixels / 400), event.clientX - left, event.clientY - top);
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    /** @type {Record<string, () => void>} */
    const actions = {
      ArrowLeft: () => this.moveTo(this.x + 80, this.y),
      ArrowRight: () => this.moveTo(this.x - 80, this.y),
      ArrowUp: () => this.moveTo(this.x, this.y + 80),
      ArrowDown: () => this.moveTo(this.x, this.y - 80),
      "+": () => this.zoom(1.25),
      "-": () => this.zoom(0.8),
    };
    if (event.ctrlKey || event.metaKey || !Object.hasOwn(actions, event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key]();
  }
}
