import { describe } from "./details.js";
import { areaOf, button, element } from "./dom.js";
import { Minimap } from "./minimap.js";
import { Viewport } from "./viewport.js";

const TALLEST = 560;
const SHORTEST = 260;
const HINT = "Drag to pan. Click, then scroll to zoom. Click a node for details, or ▸ to open.";

/** The graph with its toolbar and side panel. It keeps no state that its host does not give it. */
export class Viewer {
  /** @param {import("./types.js").Navigate} navigate */
  constructor(navigate) {
    this.navigate = navigate;
    /** @type {import("./types.js").View | null} */
    this.view = null;
    this.selected = "";
    /** @type {Map<string, string>} The instruction that each computation was left through. */
    this.leftAt = new Map();
    this.placed = false;

    this.viewport = new Viewport(() => this.minimap.follow());
    this.minimap = new Minimap(this.viewport);
    this.path = element("nav", "hl-path");
    this.caption = element("span", "hl-caption");
    this.status = element("span", "hl-status", HINT);
    this.panel = element("aside", "hl-panel");
    this.findings = element("details", "hl-findings");
    const tools = [
      button("hl-tool", "−", "Zoom out", () => this.viewport.zoom(0.8)),
      button("hl-tool", "+", "Zoom in", () => this.viewport.zoom(1.25)),
      button("hl-tool", "Fit", "Show the whole graph", () => this.viewport.fit()),
    ];
    const stage = element("div", "hl-stage", this.viewport.frame, this.minimap.root);
    const legend = element("span", "", element("b", "hl-bound", "<=N"), " dynamic, at most N");
    this.body = element("div", "hl-body", stage, this.panel);
    this.root = element(
      "div",
      "hl-viewer",
      element("div", "hl-bar", this.path, this.caption, ...tools),
      this.findings,
      this.body,
      element("div", "hl-bar hl-foot", this.status, legend),
    );
    // Keeps JupyterLab's shortcuts off the arrow keys while the graph has the focus.
    this.viewport.frame.dataset.lmSuppressShortcuts = "true";
    this.viewport.frame.addEventListener("click", (event) => this.click(event));
    // A notebook builds its outputs before they are on the page, and so before they have a size.
    this.resizes = new ResizeObserver(() => this.place());
    this.resizes.observe(this.viewport.frame);
  }

  /**
   * @param {import("./types.js").View} view
   * @param {string} selected
   */
  show(view, selected) {
    if (view.svg !== this.view?.svg) this.load(view);
    const details = Object.hasOwn(view.details, selected) ? view.details[selected] : null;
    this.selected = details ? selected : "";
    this.say(HINT);
    this.panel.hidden = !details;
    const actions = {
      select: (/** @type {string} */ name) => this.navigate(view.computation, name),
      open: (/** @type {string} */ computation) => this.open(computation, selected),
    };
    this.panel.replaceChildren(...(details ? describe(selected, details, actions) : []));
    for (const part of this.viewport.sheet.querySelectorAll("[data-name], .hl-edge")) {
      const names = ["data-name", "data-source", "data-target"].map((key) =>
        part.getAttribute(key),
      );
      part.classList.toggle("hl-selected", names.includes(this.selected));
    }
    this.place();
  }

  /** @param {string} message */
  say(message) {
    this.status.textContent = message;
    this.status.classList.toggle("hl-alert", message !== HINT);
  }

  dispose() {
    this.resizes.disconnect();
  }

  /** @param {import("./types.js").View} view */
  load(view) {
    this.view = view;
    this.placed = false;
    this.viewport.load(view.svg);
    this.minimap.paint();
    // It only grows, so that opening a small computation does not move the notebook.
    const wanted = Math.min(TALLEST, Math.max(SHORTEST, this.viewport.size.height));
    this.body.style.height = `${Math.max(wanted, Number.parseInt(this.body.style.height, 10) || 0)}px`;
    this.caption.textContent = view.caption;
    const crumbs = view.path.slice(0, -1).flatMap((name) => {
      const back = () => this.navigate(name, this.leftAt.get(name) ?? "");
      return [button("hl-link", name, "Go back to this computation", back), " › "];
    });
    this.path.replaceChildren(...crumbs, element("strong", "", view.computation));
    this.findings.hidden = view.findingCount === 0;
    this.findings.replaceChildren(
      element("summary", "", `Problems found while loading: ${view.findingCount}`),
      element("pre", "", view.findings.join("\n")),
    );
  }

  place() {
    if (!this.view || this.viewport.frame.clientWidth === 0) return;
    const chosen = this.nodeOf(this.selected);
    const first = chosen ?? this.nodeOf(this.view.focus);
    if (!this.placed && first) this.viewport.open(areaOf(first));
    else if (chosen) this.viewport.reveal(areaOf(chosen));
    this.placed = true;
    this.minimap.follow();
  }

  /**
   * The node itself or, for a folded constant, one that has it as a chip; one in sight if any is.
   * @param {string} name
   */
  nodeOf(name) {
    const selector = `[data-name="${CSS.escape(name)}"]`;
    const sheet = this.viewport.sheet;
    const chip = sheet.querySelector(`${selector}:hover`) ?? sheet.querySelector(selector);
    return sheet.querySelector(`.hl-node${selector}`) ?? chip?.closest(".hl-node");
  }

  /**
   * @param {string} computation
   * @param {string} caller
   */
  open(computation, caller) {
    if (this.view) this.leftAt.set(this.view.computation, caller);
    this.navigate(computation, "");
  }

  /** @param {MouseEvent} event */
  click({ target }) {
    if (!this.view || this.viewport.dragged || !(target instanceof Element)) return;
    const name = target.closest("[data-name]")?.getAttribute("data-name") ?? "";
    const callee = target.closest(".hl-call")?.getAttribute("data-computation");
    if (callee) this.open(callee, name);
    else this.navigate(this.view.computation, name);
  }
}
