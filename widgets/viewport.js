import { element, followDrag, middleOf, sizeOf, unionOf } from "./dom.js";

const LARGEST_SCALE = 3;
const READABLE_SCALE = 0.85;
const SMALLEST_WHOLE_SCALE = 0.65;
const SMALLEST_GATHERED_SCALE = 0.55;
const GATHER_MARGIN = 40;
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
    const fits = this.fittingScale >= SMALLEST_WHOLE_SCALE;
    const scale = fits ? this.fittingScale : READABLE_SCALE;
    /** @type {(wanted: number, span: number, whole: number) => number} */
    const within = (wanted, span, whole) =>
      span >= whole ? whole / 2 : Math.min(Math.max(wanted, span / 2), whole - span / 2);
    this.centre(
      within(area.x + area.width / 2, this.frame.clientWidth / scale, this.size.width),
      within(area.y + area.height / 2, this.frame.clientHeight / scale, this.size.height),
      scale,
    );
  }

  /**
   * Moves as little as it can to what is near, and centres what is far.
   * @param {import("./types.js").Area} area
   * @param {boolean} toRead Whether to zoom in, if its text is too small.
   */
  reveal(area, toRead) {
    const seen = this.visible;
    /** @type {(start: number, size: number, from: number, span: number) => number} */
    const beyond = (start, size, from, span) =>
      Math.min(start - from - 8, Math.max(0, start + size + 8 - from - span));
    const dx = beyond(area.x, area.width, seen.x, seen.width);
    const dy = beyond(area.y, area.height, seen.y, seen.height);
    const isTiny = toRead && this.scale < SMALLEST_WHOLE_SCALE;
    if (isTiny || Math.abs(dx) > seen.width / 2 || Math.abs(dy) > seen.height / 3) {
      const scale = isTiny ? READABLE_SCALE : this.scale;
      this.centre(area.x + area.width / 2, area.y + area.height / 2, scale);
    } else this.moveTo(this.x - dx * this.scale, this.y - dy * this.scale);
  }

  /**
   * Shows one area, and as many of the others as stay readable with it, the nearest first.
   * @param {import("./types.js").Area} first
   * @param {import("./types.js").Area[]} others
   */
  gather(first, others) {
    const { clientWidth, clientHeight } = this.frame;
    /** @type {(area: import("./types.js").Area) => number} */
    const scaleFor = ({ width, height }) =>
      Math.min(clientWidth / (width + GATHER_MARGIN), clientHeight / (height + GATHER_MARGIN));
    /** @type {(area: import("./types.js").Area) => number} */
    const distance = ({ x, y }) => Math.hypot(x - first.x, y - first.y);
    let whole = first;
    for (const area of [...others].sort((a, b) => distance(a) - distance(b))) {
      const wider = unionOf(whole, area);
      if (scaleFor(wider) >= SMALLEST_GATHERED_SCALE) whole = wider;
    }
    const seen = this.visible;
    const both = unionOf(seen, whole);
    const isTiny = this.scale < SMALLEST_GATHERED_SCALE;
    if (!isTiny && both.width < seen.width + 1 && both.height < seen.height + 1) return;
    const { x, y } = middleOf(whole);
    this.centre(x, y, Math.min(scaleFor(whole), Math.max(this.scale, READABLE_SCALE)));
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
    this.dragged = false;
    /** @type {(dx: number, dy: number) => void} */
    const follow = (dx, dy) => {
      this.dragged ||= Math.hypot(dx, dy) > DRAG_PIXELS;
      if (!this.dragged) return;
      this.frame.classList.add("hl-dragging");
      this.moveTo(startX + dx, startY + dy);
    };
    followDrag(down, follow, () => this.frame.classList.remove("hl-dragging"));
  }

  /** @param {WheelEvent} event */
  wheel(event) {
    // Until the graph has been clicked, the wheel scrolls the notebook.
    if (!event.ctrlKey && !event.metaKey && !this.frame.matches(":focus")) return;
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    // A pinch arrives as a wheel with Ctrl held.
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.frame.getBoundingClientRect();
      const step = Math.min(Math.max(dy, -25), 25);
      this.zoom(Math.exp(-step / 100), event.clientX - left, event.clientY - top);
    } else if (event.shiftKey && dx === 0) this.pan(dy, 0);
    else this.pan(dx, dy);
  }

  /**
   * Some of the drawing always stays in sight.
   * @param {number} dx
   * @param {number} dy
   */
  pan(dx, dy) {
    /** @type {(wanted: number, span: number, whole: number) => number} */
    const within = (wanted, span, whole) =>
      Math.min(span / 2, Math.max(wanted, span / 2 - whole * this.scale));
    this.moveTo(
      dx ? within(this.x - dx, this.frame.clientWidth, this.size.width) : this.x,
      dy ? within(this.y - dy, this.frame.clientHeight, this.size.height) : this.y,
    );
  }
}
