import { own } from "./dom.js";

/** The Python line that is lit in every pane: the selection's, or one that was clicked. */
export class ChosenLine {
  /** @param {import("./viewer.js").Viewer} viewer */
  constructor(viewer) {
    this.viewer = viewer;
    /** @type {number | null} */
    this.key = null;
    /** Whether it was chosen in the source pane, and so holds while nothing is selected. */
    this.isPicked = false;
    /** The instruction or group that it was last taken from. */
    this.followed = "";
    /** The instruction that the last step asked for, which the kernel may not have reached. */
    this.awaited = "";
  }

  /** Its instructions, as far as the page has them, and how many there are. */
  get instructions() {
    return own(this.viewer.host.state().source?.lines, `${this.key}`) ?? { steps: [], total: 0 };
  }

  /**
   * Lights a line, and selects its first instruction. If the view has those only inside groups,
   * fusions or calls, it shows these, and the next step goes inside.
   * @param {number} key
   */
  pick(key) {
    if (key === this.key) return this.step(1);
    const { host, graph, text } = this.viewer;
    const { view } = host.state();
    this.key = key;
    const { steps } = this.instructions;
    const drawn = steps.find((name) => graph.isNode(name));
    const isHeld = Object.values(view.held ?? {}).some(({ holds }) => holds?.includes(key));
    const first = drawn ?? (isHeld ? "" : (steps.find((x) => view.shown.includes(x)) ?? steps[0]));
    this.select(first);
    graph.revealLit();
    if (first) return;
    const holder = view.shown.find((name) => own(view.held, name)?.holds?.includes(key));
    this.viewer.awaiting(host.details(holder ?? steps[0], false)).then(({ row }) => {
      if (this.key === key && !host.state().selected) text.reveal(row);
    });
  }

  /** @param {number} by 1 for the line's next instruction, or -1 for the one before. */
  step(by) {
    const { steps } = this.instructions;
    const place = steps.indexOf(this.awaited || this.viewer.host.state().selected);
    const next = steps.at(place < 0 ? Math.min(by, 0) : (place + by) % steps.length);
    if (next) this.select(next);
  }

  /** @param {string} name */
  select(name) {
    const { key, viewer } = this;
    viewer.graph.clicked = "";
    viewer.go({ select: name });
    [this.key, this.isPicked, this.awaited] = [key, true, name];
    viewer.update();
  }

  /** Ends a pick, since something else is being selected. */
  drop() {
    [this.isPicked, this.awaited] = [false, ""];
  }

  /**
   * Takes the line of what is selected, and lights it in every pane.
   * @param {string} chosen An instruction or a group.
   * @param {number | null} [at] Its line, if its details have come.
   */
  follow(chosen, at) {
    const { host, graph, text, source } = this.viewer;
    const { view, selected } = host.state();
    const held = own(view.held, chosen);
    const { steps, total } = this.instructions;
    if (chosen && chosen !== this.followed && !steps.includes(chosen)) this.drop();
    if (chosen === this.awaited) this.awaited = "";
    this.followed = chosen;
    const before = this.key;
    if (!this.isPicked) this.key = at ?? held?.at ?? null;
    const now = this.key === before ? { steps, total } : this.instructions;
    const lit = source.root.hidden ? null : this.key;
    graph.light(lit);
    text.select(selected, lit);
    source.mark(lit, held?.holds ?? [], chosen);
    source.count(now.steps.indexOf(selected), now.steps.length, now.total);
  }
}
