import { button } from "./dom.js";

/** Back and forward, through views and selections. */
export class Trail {
  /** @param {import("./types.js").Go} go */
  constructor(go) {
    this.go = go;
    /** @type {string[]} Each a move, as JSON. */
    this.steps = [];
    this.position = -1;
    this.last = "";
    this.back = button("hl-tool", "←", "Back ( [ )", () => this.step(-1));
    this.forward = button("hl-tool", "→", "Forward ( ] )", () => this.step(1));
    /** @type {string[]} Those that were gone back to, and have not come yet. */
    this.awaited = [];
  }

  /**
   * @param {import("./types.js").View} view
   * @param {string} select
   */
  record({ focus, expanded }, select) {
    const step = JSON.stringify({ focus, expanded, select });
    if (step === this.last) return;
    this.last = step;
    const index = this.awaited.indexOf(step);
    this.awaited = index < 0 ? [] : this.awaited.slice(index + 1);
    if (index < 0 && step !== this.steps[this.position]) {
      this.position += 1;
      this.steps.splice(this.position, this.steps.length, step);
    }
    this.enable();
  }

  /** @param {number} by */
  step(by) {
    const step = this.steps[this.position + by];
    if (!step) return;
    this.position += by;
    this.awaited.push(step);
    this.enable();
    this.go(JSON.parse(step));
  }

  enable() {
    this.back.disabled = this.position <= 0;
    this.forward.disabled = this.position >= this.steps.length - 1;
  }
}
