import { button, element, onKeys } from "./dom.js";
import { Link, panel } from "./panel.js";

const PLAY_PAUSE = 600;

/**
 * As `hlo_lab/viewer/stepper/widget.py` makes it.
 * @typedef {object} Step
 * @property {number} step
 * @property {number} steps
 * @property {string} where
 * @property {string} text
 * @property {string} does
 * @property {string} gives
 * @property {boolean} isInside Whether it is in a call or a loop.
 * @property {[string, string][]} said Severity and message.
 * @property {string[]} waiting The nodes that have no value yet.
 */

/** @typedef {{step: number, title: string, name: string}} Stop */

/** The buttons, the slider and the words above the stepper's graph. */
class Controls {
  /** @param {import("./widget.js").Model} model */
  constructor(model) {
    this.model = model;
    this.link = new Link(model);
    /** Each press of Play gets a number, so that an earlier one stops. 0 while it is paused. */
    this.playing = 0;
    /** @type {(text: string, title: string, to: string) => HTMLButtonElement} */
    const mover = (text, title, to) => button("hl-tool", text, title, () => this.press(to));
    this.back = mover("‹ Back", "One step back ( ← )", "back");
    this.next = mover("Next ›", "One step on, into calls and loops ( → )", "next");
    this.over = mover("Over", "One step on, over a call or a loop ( ↓ )", "over");
    this.out = mover("Out", "To the result of this call or loop ( ↑ )", "out");
    this.play = button("hl-tool hl-play", "Play", "Play or pause", () => this.togglePlay());
    this.slider = Object.assign(element("input", "hl-slider"), { type: "range", min: "0" });
    this.slider.setAttribute("aria-label", "Step");
    this.slider.addEventListener("input", () => {
      this.pause();
      this.link.tellLatest({ go: Number(this.slider.value) }).then((x) => this.settle(x));
    });
    this.count = element("span", "hl-count");
    this.words = element("div", "hl-step");
    this.words.setAttribute("aria-live", "polite");
    this.alert = element("div", "hl-bar hl-left-out");
    this.dimmer = element("style", "");
    const { back, next, over, out, play, slider, count } = this;
    const bar = element(
      "div",
      "hl-bar",
      back,
      next,
      over,
      out,
      play,
      slider,
      count,
      ...this.stops(),
    );
    this.root = element(
      "div",
      "hl-viewer hl-controls hl-keys",
      bar,
      this.words,
      this.alert,
      this.dimmer,
    );
    this.root.tabIndex = -1;
    onKeys(this.root, (event) => this.actionOf(event));
  }

  /** @returns {Step} */
  get shown() {
    return this.model.get("shown");
  }

  stops() {
    /** @type {Stop[]} */
    const stops = this.model.get("stops");
    const options = stops.map((x) => new Option(`${x.title}: ${x.name}`, `${x.step}`));
    const menu = element("select", "hl-tool hl-stops", new Option("Jump to…", ""), ...options);
    menu.setAttribute("aria-label", "Jump to a finding");
    menu.addEventListener("change", () => {
      this.press(Number(menu.value));
      menu.value = "";
    });
    return stops.length > 0 ? [menu] : [];
  }

  /** @param {KeyboardEvent} event */
  actionOf({ key, target, ctrlKey, metaKey, shiftKey }) {
    if (ctrlKey || metaKey || shiftKey || target instanceof HTMLSelectElement) return undefined;
    const arrows = { ArrowLeft: "back", ArrowRight: "next", ArrowDown: "over", ArrowUp: "out" };
    const to = new Map(Object.entries({ ...arrows, Home: 0, End: -1 })).get(key);
    return to === undefined ? undefined : () => this.link.isBusy || this.press(to);
  }

  /** @param {string | number} go */
  async press(go) {
    this.pause();
    // A button that is about to be disabled would take the keyboard's focus with it.
    this.root.focus({ preventScroll: true });
    this.settle(await this.link.tell({ go }));
  }

  /** @param {string} error */
  settle(error) {
    this.alert.textContent = error;
    if (error) this.pause();
    this.update();
  }

  pause() {
    this.playing = 0;
    this.play.textContent = "Play";
  }

  /** It asks for a step only when it has the last, so that a slow kernel gets no queue. */
  async togglePlay() {
    if (this.playing) return this.pause();
    const started = performance.now();
    this.playing = started;
    this.play.textContent = "Pause";
    while (this.playing === started) {
      this.settle(await this.link.tell({ go: this.shown.step < this.shown.steps ? "next" : 1 }));
      if (this.shown.step === this.shown.steps) this.pause();
      await new Promise((resolve) => setTimeout(resolve, PLAY_PAUSE));
    }
  }

  update() {
    const { step, steps, where, text, does, gives, isInside, said, waiting } = this.shown;
    this.back.disabled = step === 0;
    this.next.disabled = step === steps;
    this.over.disabled = step === steps;
    this.out.disabled = !isInside || step === steps;
    this.slider.max = `${steps}`;
    if (!this.link.isBusy) this.slider.value = `${step}`;
    const [now, all] = [step, steps].map((number) => number.toLocaleString("en"));
    this.count.textContent = `step ${now} of ${all}`;
    this.count.style.minWidth = `${8 + 2 * all.length}ch`;
    const result = gives ? [element("span", "hl-quiet", "  gives  "), element("b", "", gives)] : [];
    this.words.replaceChildren(
      element("div", "hl-quiet", `In ${where}`),
      element("div", "hl-code", text, ...result),
      element("div", "", does),
      ...said.map(([severity, message]) => element("div", `hl-said hl-${severity}`, message)),
    );
    const nodes = waiting.map((name) => `[data-name="${CSS.escape(name)}"]`).join();
    const within = `.${CSS.escape(this.model.get("_still_class"))}-live`;
    this.dimmer.textContent = `${within} .hl-node:is(${nodes}){opacity:.42}`;
  }

  dispose() {
    this.pause();
    this.link.dispose();
  }
}

export default panel((model) => new Controls(model));
