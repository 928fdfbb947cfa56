import { Camera } from "./camera.js";
import { areaOf, element, middleOf, own } from "./dom.js";
import { Minimap } from "./minimap.js";
import { sizePath } from "./sizes.js";
import { Viewport } from "./viewport.js";

/** The graph's pane: it shows a view, marks the selection, and turns clicks into moves. */
export class GraphPane {
  /**
   * @param {import("./types.js").Go} go
   * @param {(key: string, isSecond: boolean) => void} choose
   */
  constructor(go, choose) {
    this.go = go;
    this.choose = choose;
    /** @type {import("./types.js").View | null} */
    this.view = null;
    this.chosen = "";
    /** The node that was last clicked, for which the zoom stays as it is. */
    this.clicked = "";
    this.plainFills = "";
    this.fills = "";
    this.isPlaced = false;
    this.viewport = new Viewport(() => {
      this.minimap.follow();
      this.camera.moved();
    });
    this.camera = new Camera(this.viewport);
    this.minimap = new Minimap(this.viewport);
    const { frame } = this.viewport;
    frame.setAttribute("role", "application");
    frame.setAttribute("aria-label", "Graph. Arrow keys go from node to node.");
    frame.addEventListener("click", (event) => this.click(event));
    frame.addEventListener("dblclick", ({ target }) => {
      const isOnButton = target instanceof Element && target.closest(".hl-button, .hl-call");
      if (this.chosen && !isOnButton) this.press("expand");
    });
    this.root = element("div", "hl-stage", frame, this.minimap.root);
    // A notebook builds its outputs before they are on the page, and so before they have a size.
    this.resizes = new ResizeObserver(() => this.place(false));
    this.resizes.observe(frame);
  }

  /**
   * @param {import("./types.js").View} view
   * @param {string} overlay
   * @param {string} chosen
   */
  show(view, overlay, chosen) {
    const isNew = view.svg !== this.view?.svg;
    if (isNew) this.load(view);
    this.view = view;
    const fills = own(view.layers, overlay)?.svg ?? this.plainFills;
    const layer = this.viewport.sheet.querySelector(".hl-fills");
    if (layer && fills !== this.fills) layer.innerHTML = fills;
    this.fills = fills;
    const hasMoved = chosen !== this.chosen;
    this.chosen = chosen;
    this.mark();
    this.minimap.paint();
    this.place(hasMoved);
  }

  /** @param {import("./types.js").View} view */
  load(view) {
    const { viewport } = this;
    if (this.view && this.isPlaced) this.camera.leave(this.view, view);
    this.isPlaced = false;
    viewport.load(view.svg);
    this.plainFills = viewport.sheet.querySelector(".hl-fills")?.innerHTML ?? "";
    this.fills = this.plainFills;
  }

  mark() {
    const lit = this.view ? sizePath(this.view.sizes, this.chosen) : new Set();
    this.viewport.sheet.classList.toggle("hl-has-path", lit.size > 1);
    for (const part of this.viewport.sheet.querySelectorAll("[data-name], .hl-edge")) {
      const names = ["name", "source", "target"].flatMap(
        (x) => part.getAttribute(`data-${x}`) ?? [],
      );
      const isOnPath = lit.size > 1 && names.every((name) => lit.has(name));
      part.classList.toggle("hl-selected", names.includes(this.chosen));
      part.classList.toggle("hl-lit", isOnPath);
    }
  }

  /**
   * Rings the nodes that a Python line made, and those that hold what it made.
   * @param {number | null} line
   */
  light(line) {
    const { sheet } = this.viewport;
    for (const ring of sheet.querySelectorAll(".hl-ring")) ring.remove();
    for (const part of sheet.querySelectorAll("[data-name]")) {
      const held = own(this.view?.held, part.getAttribute("data-name") ?? "");
      const isOwn = line !== null && held?.at === line;
      const isHolder = line !== null && !isOwn && Boolean(held?.holds?.includes(line));
      part.classList.toggle("hl-of-line", isOwn);
      part.classList.toggle("hl-holds-line", isHolder);
      if ((isOwn || isHolder) && part.matches(".hl-node")) {
        // Under the fills, so that it hides no edge and no overlay's label.
        sheet.querySelector(".hl-fills")?.before(ringAround(part, isOwn));
      }
    }
  }

  /** Brings the ringed nodes into sight, as far as they fit beside the chosen one. */
  revealLit() {
    const { viewport } = this;
    const lit = [...viewport.sheet.querySelectorAll(".hl-node:is(.hl-of-line, .hl-holds-line)")];
    const first = this.nodeOf(this.chosen) ?? lit[0];
    if (first && viewport.frame.clientWidth > 0) viewport.gather(areaOf(first), lit.map(areaOf));
  }

  /** @param {boolean} hasMoved Whether the selection has. */
  place(hasMoved) {
    const { viewport, view } = this;
    if (!view || viewport.frame.clientWidth === 0) return;
    const chosen = this.nodeOf(this.chosen);
    if (!this.isPlaced) {
      this.isPlaced = true;
      this.minimap.paint();
      if (this.camera.keepAnchor()) return;
      this.camera.enter(view, chosen);
    }
    if (chosen && hasMoved) viewport.reveal(areaOf(chosen), this.chosen !== this.clicked);
    this.minimap.follow();
  }

  /**
   * The node itself or, for a folded operand, one that has it as a chip; one in sight if any is.
   * @param {string} name
   */
  nodeOf(name) {
    const selector = `[data-name="${CSS.escape(name)}"]`;
    const { sheet } = this.viewport;
    const chip = sheet.querySelector(`${selector}:hover`) ?? sheet.querySelector(selector);
    return sheet.querySelector(`.hl-node${selector}`) ?? chip?.closest(".hl-node");
  }

  /** @param {string} name */
  isNode(name) {
    return this.view?.shown.includes(name) && this.nodeOf(name)?.getAttribute("data-name") === name;
  }

  /** @param {string} key */
  isGroup(key) {
    return Boolean(this.viewport.sheet.querySelector(`.hl-group[data-name="${CSS.escape(key)}"]`));
  }

  /**
   * Acts as a click on a control of the chosen node would.
   * @param {"expand" | "focus"} action
   */
  press(action) {
    const controls = action === "expand" ? "[data-expand], [data-collapse]" : "[data-focus]";
    const found = [...(this.nodeOf(this.chosen)?.querySelectorAll(controls) ?? [])];
    const last = action === "expand" && !this.chosen ? this.view?.expanded.at(-1) : undefined;
    const undo = last && this.camera.partOf(last)?.querySelector("[data-collapse]");
    // Of a loop, the body is the last.
    const control = found.at(-1) ?? undo;
    if (control) this.act(control);
  }

  /** @param {Element} control */
  act(control) {
    const [action, key] = ["expand", "collapse", "focus"]
      .map((name) => [name, control.getAttribute(`data-${name}`) ?? ""])
      .filter(([, value]) => value)[0];
    const holder = control.closest(".hl-node, .hl-surround");
    if (holder && action !== "focus") this.camera.hold(holder, key, action);
    this.go({ [action]: key });
  }

  /** @param {MouseEvent} event */
  click({ target, shiftKey }) {
    if (this.viewport.dragged || !(target instanceof Element)) return;
    const control = target.closest("[data-expand], [data-collapse], [data-focus]");
    if (control) this.act(control);
    else {
      const part = target.closest("[data-name]");
      const name = part?.getAttribute("data-name") ?? "";
      this.clicked = part?.matches(".hl-node") ? name : "";
      this.choose(name, shiftKey);
    }
  }

  /**
   * Goes to the nearest node in a direction: one that is joined by an edge, if any is.
   * @param {number} dx
   * @param {number} dy
   */
  step(dx, dy) {
    const { sheet, visible } = this.viewport;
    const current = this.nodeOf(this.chosen);
    const from = middleOf(current ? areaOf(current) : visible);
    const [near, far] = dy < 0 ? ["target", "source"] : ["source", "target"];
    const edges = sheet.querySelectorAll(`.hl-edge[data-${near}="${CSS.escape(this.chosen)}"]`);
    const joined = dy ? [...edges].map((edge) => edge.getAttribute(`data-${far}`)) : [];
    const choices = [...sheet.querySelectorAll(".hl-node")].flatMap((node) => {
      const name = node.getAttribute("data-name") ?? "";
      const to = middleOf(areaOf(node));
      const along = (to.x - from.x) * dx + (to.y - from.y) * dy;
      const across = Math.abs((to.x - from.x) * dy) + Math.abs((to.y - from.y) * dx);
      const isOpen = joined.length > 0 ? joined.includes(name) : !current || along > 1;
      return isOpen ? [{ name, distance: Math.abs(along) + 3 * across }] : [];
    });
    const [best] = choices.sort((a, b) => a.distance - b.distance);
    if (best) this.choose(best.name, false);
  }

  dispose() {
    this.resizes.disconnect();
  }
}

/**
 * @param {Element} node
 * @param {boolean} isSolid
 */
function ringAround(node, isSolid) {
  const { x, y, width, height } = areaOf(node);
  const ring = document.createElementNS(node.namespaceURI, "rect");
  const sides = { x: x - 4, y: y - 4, width: width + 8, height: height + 8, rx: 8 };
  ring.setAttribute("class", isSolid ? "hl-ring" : "hl-ring hl-dashed");
  for (const [name, value] of Object.entries(sides)) ring.setAttribute(name, `${value}`);
  return ring;
}
