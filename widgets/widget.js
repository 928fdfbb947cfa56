import { own } from "./dom.js";
import { guardKeys } from "./guard.js";
import { keepHearing } from "./hearing.js";
import { Requests, stillHider } from "./requests.js";
import { Viewer } from "./viewer.js";

/**
 * The part of anywidget's model that is used here.
 * @typedef {object} Model
 * @property {(trait: string) => any} get
 * @property {(trait: string, value: unknown) => void} set
 * @property {() => void} save_changes
 * @property {(message: object) => void} send
 * @property {(event: string, listener: (message: any) => void) => void} on
 * @property {(event: string, listener: (message: any) => void) => void} off
 */

const CHANGES = ["_shown", "_source", "selected", "panes", "theme"].map(
  (trait) => `change:${trait}`,
);

/** A host that asks Python. */
class Kernel {
  /** @param {Model} model */
  constructor(model) {
    this.model = model;
    this.isLive = true;
    this.leftOut = "";
    this.requests = new Requests(model);
  }

  /** @returns {import("./types.js").State} */
  state() {
    const [selected, panes, theme] = ["selected", "panes", "theme"].map((x) => this.model.get(x));
    const source = this.model.get("_source");
    return {
      ...this.model.get("_shown"),
      selected,
      panes,
      theme,
      source: source.files ? source : null,
    };
  }

  /**
   * @param {string} trait
   * @param {unknown} value
   */
  set(trait, value) {
    this.model.set(trait, value);
    this.model.save_changes();
  }

  /**
   * What is in the view is selected at once, whatever the kernel is doing.
   * @param {import("./types.js").Move} move
   */
  async move(move) {
    const { select, ...rest } = move;
    const isInView = select === "" || this.state().view.shown.includes(select ?? "");
    if (isInView && Object.keys(rest).length === 0) this.set("selected", select);
    else await this.requests.ask({ move });
  }

  /**
   * @param {string} key
   * @param {boolean} isWhole
   */
  async details(key, isWhole) {
    const sent = isWhole ? undefined : own(this.state().view.details, key);
    return sent ?? this.requests.ask({ lookUp: { details: key } });
  }

  /** @param {number} page */
  page(page) {
    return this.requests.ask({ lookUp: { page } });
  }

  /** @param {number} code */
  code(code) {
    return this.requests.ask({ lookUp: { code } });
  }

  /** @param {[key: number, first: number, last: number]} gap */
  gap(...gap) {
    return this.requests.ask({ lookUp: { gap } });
  }

  /** @param {string} search */
  search(search) {
    return this.requests.ask({ lookUp: { search } });
  }
}

/**
 * @param {Model} model
 * @param {string} change
 */
function nextChange(model, change) {
  return new Promise((resolve) => model.on(change, resolve));
}

/** @param {{model: Model, el: HTMLElement}} context */
async function render({ model, el }) {
  keepHearing(model);
  guardKeys();
  // A box that is already on show can render a new explorer before its first view has arrived.
  if (!model.get("_shown").outset) await nextChange(model, "change:_shown");
  const kernel = new Kernel(model);
  const viewer = new Viewer(kernel);
  const update = () => viewer.update();
  el.append(stillHider(model), viewer.root);
  for (const change of CHANGES) model.on(change, update);
  update();
  if (!kernel.state().outset.isChecked) kernel.move({ check: true }).catch(() => {});
  return () => {
    kernel.requests.dispose();
    for (const change of CHANGES) model.off(change, update);
    viewer.dispose();
  };
}

export default { render };
