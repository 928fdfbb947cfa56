import { placeOf } from "./camera.js";
import { DetailsPane } from "./details.js";
import { button, element, middleOf, own } from "./dom.js";
import { FindingsPane } from "./findings.js";
import { GraphPane } from "./graph.js";
import { Trail } from "./history.js";
import { listenToKeys } from "./keys.js";
import { legend, scaleOf } from "./legend.js";
import { ChosenLine } from "./line.js";
import { TextPane } from "./listing.js";
import { Search } from "./search.js";
import { SourcePane } from "./source.js";
import { splitter } from "./splitter.js";
import { themeAround, watchTheme } from "./theme.js";
import { Toolbar } from "./toolbar.js";

const TALLEST_GRAPH = 560;
const SHORTEST_GRAPH = 240;
const TEXT_HEIGHT = 150;
const BARS_HEIGHT = 64;
const PATIENCE = 700;
const WAITING = "Waiting for the kernel, which is busy or has gone…";

/** Links the panes through one selection. The state is the host's. */
export class Viewer {
  /** @param {import("./types.js").Host} host */
  constructor(host) {
    this.host = host;
    /** The selected group, of which the host knows nothing. */
    this.group = "";
    /** Where the paths start, while their end is being chosen. */
    this.pathStart = "";
    this.revealed = "";
    this.alert = "";
    this.waits = 0;
    this.hadDetails = false;
    this.height = 0;
    /** @type {import("./types.js").Go} */
    const go = (move) => this.go(move);
    this.graph = new GraphPane(go, (key, isSecond) => this.choose(key, isSecond));
    this.text = new TextPane(host, go);
    /** @type {ChosenLine} */
    this.line = new ChosenLine(this);
    /** @type {SourcePane} */
    this.source = new SourcePane(host, this.line);
    /** The source is beside the graph, or in a narrow cell above it. */
    this.sourceBars = [
      splitter(this.source.root, "width", 1),
      splitter(this.source.root, "height", 1),
    ];
    this.findings = new FindingsPane(go);
    this.details = new DetailsPane(host, go, {
      press: (action) => this.graph.press(action),
      startPath: () => this.startPath(host.state().selected),
    });
    this.search = new Search(
      (query) => this.awaiting(host.search(query)),
      (select) => {
        this.graph.clicked = "";
        go({ select });
        this.graph.viewport.frame.focus({ preventScroll: true });
      },
    );
    this.trail = new Trail(go);
    this.toolbar = new Toolbar(host, go);
    this.legend = legend(host.state().outset.kinds);
    this.status = element("span", "hl-status");
    this.status.setAttribute("role", "status");
    this.scale = element("span", "hl-scale");
    this.side = element("div", "hl-side", this.details.root, this.findings.root);
    this.frame = this.assemble();
    this.root = element("div", "hl-explorer", this.frame);
    listenToKeys(this);
    this.stopWatching = watchTheme(this.root, () => this.applyTheme());
  }

  assemble() {
    const { graph, text, side, toolbar, host } = this;
    const { viewport } = graph;
    const otherTheme = () => (this.frame.dataset.theme === "dark" ? "light" : "dark");
    const zoom = [
      button("hl-tool", "+", "Zoom in", () => viewport.zoom(1.25)),
      button("hl-tool", "−", "Zoom out", () => viewport.zoom(0.8)),
      button("hl-tool", "Fit", "Show the whole graph", () => viewport.fit()),
    ];
    graph.root.append(this.scale, element("div", "hl-zoom", ...zoom));
    const tools = [
      button("hl-tool", "◐", "Light or dark", () => host.set("theme", otherTheme())),
      button("hl-tool", "⤢", "Full screen ( F )", () => this.toggleFullScreen()),
      button("hl-tool", "?", "Legend and keys", () => this.toggleLegend()),
    ];
    const main = element("div", "hl-main", graph.root, splitter(text.root, "height"), text.root);
    const work = element("div", "hl-work", element("div", "hl-beside", this.source.root, main));
    const head = [this.trail.back, this.trail.forward, toolbar.path, this.search.root, ...tools];
    const foot = [this.status, toolbar.overlays, ...toolbar.toggles];
    const frame = element(
      "div",
      host.isLive ? "hl-viewer hl-keys" : "hl-viewer hl-keys hl-saved",
      element("div", "hl-bar", ...head),
      ...(host.leftOut ? [element("div", "hl-bar hl-left-out", host.leftOut)] : []),
      element("div", "hl-body", work, splitter(side, "width"), side, this.legend),
      element("div", "hl-bar hl-foot", ...foot),
    );
    frame.tabIndex = -1;
    return frame;
  }

  update() {
    const state = this.host.state();
    const { view, selected, panes, overlay } = state;
    if (selected || view.svg !== this.graph.view?.svg) this.group = "";
    const chosen = selected || this.group;
    this.applyTheme();
    this.openSource(panes.includes("source"));
    this.text.root.hidden = !panes.includes("text");
    this.findings.root.hidden = !panes.includes("findings");
    // Until that pane has been opened or closed, a selection brings it up for a while.
    this.hadDetails ||= panes.includes("details");
    this.details.root.hidden = !panes.includes("details") && (this.hadDetails || !chosen);
    this.side.hidden = this.details.root.hidden && this.findings.root.hidden;
    this.toolbar.show(state);
    this.grow(view);
    this.graph.show(view, overlay, chosen);
    this.findings.show(state.outset, selected);
    this.source.show(state);
    this.line.follow(chosen);
    this.scale.replaceChildren(...scaleOf(own(view.layers, overlay)));
    if (this.isSettled) this.trail.record(view, selected);
    this.say("");
    const revealed = chosen || placeOf(view);
    const isNew = revealed !== this.revealed;
    this.revealed = revealed;
    this.awaiting(this.details.show(chosen)).then((details) => {
      if (revealed !== this.revealed) return;
      if (details) this.line.follow(chosen, details.at);
      if (isNew && (details || !this.line.isPicked)) this.text.reveal(details?.row ?? view.row);
    });
  }

  /**
   * What was in the middle of the graph stays there.
   * @param {boolean} isOpen
   */
  openSource(isOpen) {
    const { root } = this.source;
    const { viewport, isPlaced } = this.graph;
    if (root.hidden !== isOpen) return;
    const { x, y } = middleOf(viewport.visible);
    root.hidden = !isOpen;
    if (isOpen) root.after(...this.sourceBars);
    else for (const bar of this.sourceBars) bar.remove();
    if (isPlaced && viewport.frame.clientWidth > 0) viewport.centre(x, y);
  }

  /** Whether the view has caught up with the selection. */
  get isSettled() {
    const { view, selected } = this.host.state();
    return !selected || view.shown.includes(selected);
  }

  /**
   * It never shrinks, so that opening a small computation does not move the notebook.
   * @param {import("./types.js").View} view
   */
  grow({ height }) {
    const isAlone = this.side.hidden && this.source.root.hidden;
    const least = isAlone ? SHORTEST_GRAPH : 1.5 * SHORTEST_GRAPH;
    const graph = Math.min(TALLEST_GRAPH, Math.max(least, height));
    const wanted = graph + BARS_HEIGHT + (this.text.root.hidden ? 0 : TEXT_HEIGHT);
    if (wanted <= this.height) return;
    this.height = wanted;
    this.frame.style.height = `${wanted}px`;
  }

  applyTheme() {
    const { theme } = this.host.state();
    const wanted = theme === "auto" ? themeAround(this.root) : theme;
    if (wanted === this.frame.dataset.theme) return;
    this.frame.dataset.theme = wanted;
    this.graph.minimap.paint();
  }

  /** @param {import("./types.js").Move} move */
  go(move) {
    const start = this.pathStart;
    const isPathEnd = start && move.select && !move.focus && move.select !== start;
    this.pathStart = "";
    if (move.select === "") this.group = "";
    if (move.select !== undefined) this.line.drop();
    // A control that is about to be replaced would take the keyboard's focus with it.
    if (this.side.matches(":focus-within") || this.toolbar.path.matches(":focus-within")) {
      this.graph.viewport.frame.focus({ preventScroll: true });
    }
    const wanted = isPathEnd ? { ...move, focus: `between ${start} and ${move.select}` } : move;
    const isAgain = move.select === this.host.state().selected;
    // What is chosen again may have been panned or scrolled out of sight.
    if (isAgain && move.select) [this.revealed, this.graph.chosen] = ["", ""];
    this.awaiting(this.host.move(wanted));
    if (isAgain) this.update();
  }

  /**
   * @param {string} key Of an instruction or a group.
   * @param {boolean} isSecond Whether it is the other end of paths from the selection.
   */
  choose(key, isSecond) {
    if (this.graph.isGroup(key)) {
      this.go({ select: "" });
      this.group = key;
      this.update();
      return;
    }
    if (isSecond && this.host.isLive) this.pathStart = this.host.state().selected;
    this.go({ select: key });
  }

  /** @param {string} name */
  startPath(name) {
    this.pathStart = name;
    this.say("");
  }

  goUp() {
    const above = this.host.state().view.crumbs.at(-2);
    if (above) this.go(above.request);
  }

  escape() {
    if (!this.legend.hidden) this.toggleLegend();
    else if (this.frame.classList.contains("hl-filling")) this.toggleFullScreen();
    else this.go({ select: "" });
  }

  toggleLegend() {
    this.legend.hidden = !this.legend.hidden;
  }

  /** Where a front end forbids full screen, it fills the window. */
  async toggleFullScreen() {
    if (this.frame.matches(":fullscreen")) await document.exitFullscreen();
    else if (this.frame.classList.contains("hl-filling")) this.frame.classList.remove("hl-filling");
    else await this.frame.requestFullscreen().catch(() => this.frame.classList.add("hl-filling"));
    this.graph.viewport.frame.focus({ preventScroll: true });
  }

  /**
   * Says so if the answer is slow, or an error. After an error, the promise never settles.
   * @template Answer
   * @param {Promise<Answer>} answer
   * @returns {Promise<Answer>}
   */
  awaiting(answer) {
    let isLate = false;
    const timer = setTimeout(() => {
      isLate = true;
      this.waits += 1;
      this.say(this.alert);
    }, PATIENCE);
    const finish = (/** @type {string} */ alert) => {
      clearTimeout(timer);
      this.waits -= Number(isLate);
      this.say(alert || this.alert);
    };
    return new Promise((resolve) => {
      const succeed = (/** @type {Answer} */ value) => {
        finish("");
        resolve(value);
      };
      answer.then(succeed, (error) => finish(error.message));
    });
  }

  /** @param {string} alert */
  say(alert) {
    this.alert = alert;
    const prompt = this.pathStart && `Select the other end of the paths from ${this.pathStart}.`;
    const urgent = alert || prompt || (this.waits > 0 ? WAITING : "");
    this.status.textContent = urgent || this.host.state().view.caption;
    this.status.title = this.status.textContent;
    this.status.classList.toggle("hl-alert", Boolean(urgent));
  }

  dispose() {
    this.stopWatching();
    this.graph.dispose();
    this.text.dispose();
    this.source.dispose();
  }
}
