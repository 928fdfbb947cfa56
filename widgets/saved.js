import { own } from "./dom.js";

/**
 * What `hlo_lab/viewer/explorer/payload.py` puts in a file.
 * @typedef {object} Saved
 * @property {import("./types.js").Outset} outset
 * @property {import("./types.js").View[]} views
 * @property {Record<string, import("./types.js").Details>} details
 * @property {Record<string, number>} homes For each instruction, a view that shows it.
 * @property {Record<string, import("./types.js").Row[]>} pages
 * @property {Record<string, number>} rows
 * @property {Record<string, [string, string][]>} findings Of instructions that have no details.
 * @property {{names: string[], fields: {texts: string[], chosen: number[]}[]}} index Of the whole module.
 * @property {import("./types.js").Source} source
 * @property {Record<string, import("./types.js").Margin>} margins
 * @property {number} mostHits
 * @property {string} selected
 * @property {string} overlay
 * @property {string[]} panes
 * @property {string} theme
 * @property {string} leftOut
 */

const FIELDS = ["name", "opcode", "shape", "source"];
const NOT_DRAWN = "is not drawn in this copy. Save one with it selected, or use a kernel.";

/** A host with no kernel. It can open the views that were saved, and expand none in place. */
export class SavedFile {
  /**
   * @param {Saved} saved
   * @param {() => void} onChange
   */
  constructor(saved, onChange) {
    this.saved = saved;
    this.onChange = onChange;
    this.isLive = false;
    /** @type {Map<string, string>} The call through which each computation was opened. */
    this.callers = new Map();
    /** @type {import("./types.js").Hit[] | undefined} */
    this.entries = undefined;
    this.leftOut = saved.leftOut;
    const { outset, overlay, selected, panes, theme, source, margins, views } = saved;
    this.current = { view: views[0], outset, overlay, selected, panes, theme, source, margins };
  }

  state() {
    return this.current;
  }

  /**
   * @param {string} trait
   * @param {unknown} value
   */
  set(trait, value) {
    this.current = { ...this.current, [trait]: value };
    this.onChange();
  }

  /** @param {import("./types.js").Move} move */
  async move({ focus, expand, collapse, select, overlay }) {
    const { views, homes } = this.saved;
    let { view, selected } = this.current;
    const [wanted, caller] = (focus ?? expand ?? collapse ?? "").split(">").reverse();
    if (caller) this.callers.set(wanted, caller);
    if (wanted) {
      const found = views.find((view) => view.focus === wanted);
      if (!found) throw Error(`That part ${NOT_DRAWN}`);
      view = found;
      selected = view.shown.includes(selected) ? selected : "";
    }
    selected = select ?? selected;
    const home = own(homes, selected);
    if (home !== undefined && !view.shown.includes(selected)) view = views[home];
    view.crumbs.forEach(({ request }, place) => {
      const taken = this.callers.get(view.crumbs[place + 1]?.request.focus ?? "");
      if (request.select && taken) request.select = taken;
    });
    this.current = { ...this.current, view, selected, overlay: overlay ?? this.current.overlay };
    this.onChange();
    if (select && home === undefined) throw Error(`${select} ${NOT_DRAWN}`);
  }

  /** @param {string} key */
  async details(key) {
    const row = own(this.saved.rows, key) ?? this.current.view.row;
    const lists = {
      findings: own(this.saved.findings, key) ?? [],
      facts: [],
      grids: [],
      lists: [],
    };
    const bare = { title: key, subtitle: "", about: `It ${NOT_DRAWN}`, row, ...lists };
    return own(this.saved.details, key) ?? bare;
  }

  /** @param {number} number */
  async page(number) {
    return own(this.saved.pages, number) ?? null;
  }

  /**
   * By the rules of `hlo_lab/viewer/explorer/listing.py`.
   * @param {string} query
   */
  async search(query) {
    const words = query
      .toLowerCase()
      .replace(/([,:])\s+/g, "$1")
      .split(/\s+/)
      .map(splitWord);
    const { names, fields } = this.saved.index;
    this.entries ??= names.map((name, place) => {
      const [opcode, shape, source] = fields.map(({ texts, chosen }) => texts[chosen[place]]);
      return [name, opcode, shape, source];
    });
    const hits = this.entries.filter((hit) =>
      words.every(({ field, text }) => matches((hit[field] ?? hit.join("\n")).toLowerCase(), text)),
    );
    const rank = (/** @type {import("./types.js").Hit} */ [label, opcode]) => {
      const [name, { text }] = [label.slice(label.lastIndexOf("/") + 1).toLowerCase(), words[0]];
      return [name === text, opcode === text, name.startsWith(text), true].indexOf(true);
    };
    const ranked = [0, 1, 2, 3].flatMap((wanted) => hits.filter((hit) => rank(hit) === wanted));
    return { total: hits.length, hits: ranked.slice(0, this.saved.mostHits) };
  }
}

/**
 * A word that ends in a line's number matches only that whole number.
 * @param {string} text
 * @param {string} word
 */
function matches(text, word) {
  if (!text.includes(word)) return false;
  return (
    !/:\d+$/.test(word) ||
    text
      .split(word)
      .slice(1)
      .some((rest) => !/^\d/.test(rest))
  );
}

/** @param {string} word */
function splitWord(word) {
  const field = FIELDS.findIndex((name) => word.startsWith(`${name}:`));
  return { field, text: word.slice(field < 0 ? 0 : FIELDS[field].length + 1).replace(/^%/, "") };
}
