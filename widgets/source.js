import { button, element, own } from "./dom.js";

const DEEPEST_HANG = 20;
/** A file's title lies over the first row. */
const TITLE_PIXELS = 20;
const WIDEST_NAMES = 200;

/** The user's Python, file after file. Lines that have instructions can be chosen. */
export class SourcePane {
  /**
   * @param {import("./types.js").Host} host
   * @param {import("./line.js").ChosenLine} line
   */
  constructor(host, line) {
    this.host = host;
    this.line = line;
    /** @type {import("./types.js").Source | null | undefined} */
    this.source = undefined;
    /** @type {import("./types.js").Margin | null | undefined} Null until the margin is filled. */
    this.margin = null;
    /** @type {Map<number, HTMLElement>} The rows that have instructions, by key, in their order. */
    this.marked = new Map();
    /** What was last scrolled to. */
    this.revealed = "";
    /** @type {HTMLElement | undefined} A row to show as soon as the pane has a size. */
    this.wanted = undefined;
    this.files = element("select", "hl-tool hl-files");
    this.files.setAttribute("aria-label", "Go to a file");
    this.files.addEventListener("change", () => {
      const section = this.sheet.querySelectorAll("section")[Number(this.files.value)];
      if (section) this.sheet.scrollTo(0, section.offsetTop);
      this.files.value = "";
    });
    this.counter = element("span", "hl-counter");
    this.counter.setAttribute("aria-live", "polite");
    this.steppers = [
      button("hl-tool", "‹", "The line's previous instruction ( P )", () => line.step(-1)),
      button("hl-tool", "›", "The line's next instruction ( N )", () => line.step(1)),
    ];
    this.sheet = element("div", "hl-python");
    this.sheet.tabIndex = 0;
    this.sheet.setAttribute("aria-label", "Python source. Arrow keys go from line to line.");
    this.rest = element("div", "hl-hint");
    const head = element("div", "hl-bar", this.counter, ...this.steppers);
    this.root = element("div", "hl-program", head, this.sheet, this.rest);
    this.root.hidden = true;
    this.resizes = new ResizeObserver(() => this.wanted && this.reveal(this.wanted));
    this.resizes.observe(this.sheet);
  }

  /** @param {import("./types.js").State} state */
  show({ source, margins, overlay }) {
    if (this.root.hidden) return;
    if (source !== this.source) this.build(source);
    const margin = own(margins, overlay);
    if (margin === this.margin) return;
    this.margin = margin;
    const cells = [...this.marked].map(([key, row]) => {
      const total = own(source?.lines, key)?.total ?? 0;
      const [colour, text] = margin ? (own(margin, key) ?? ["", ""]) : ["", counted(total, "op")];
      const cell = /** @type {HTMLElement} */ (row.querySelector(".hl-margin"));
      cell.textContent = text;
      cell.title = margin ? `${overlay}: ${text || "no value"}` : counted(total, "instruction");
      cell.style.background = colour && `var(--hl-${colour})`;
      return text.length;
    });
    this.sheet.style.setProperty("--hl-margin", `${Math.min(Math.max(1, ...cells), 16)}ch`);
    this.sheet.classList.toggle("hl-has-overlay", Boolean(margin));
    const rest = this.marked.size > 0 && own(margin, "none");
    this.rest.textContent = rest ? `With no Python line: ${rest[1]}` : "";
  }

  /** @param {import("./types.js").Source | null} source */
  build(source) {
    [this.source, this.margin, this.revealed] = [source, null, ""];
    this.marked.clear();
    const files = source?.files ?? [];
    const sections = files.map(({ name, path, key, rows }) => {
      const folder = element(
        "span",
        "hl-quiet",
        path.endsWith(name) ? path.slice(0, -name.length) : "",
      );
      const title = element(
        "div",
        "hl-file",
        element("span", "", element("b", "", name), " ", folder),
      );
      title.title = path;
      return element("section", "", title, ...rows.map((row) => this.row(row, key)));
    });
    const hint = element("div", "hl-hint", source?.hint ?? "Reading the module's lines…");
    this.sheet.replaceChildren(hint, element("div", "hl-sections", ...sections));
    const last = Math.max(1, ...files.flatMap(({ rows }) => rows.map((x) => x.last ?? x.number)));
    this.sheet.style.setProperty("--hl-digits", `${`${last}`.length + 1}ch`);
    const options = files.map(({ name }, number) => new Option(name, `${number}`));
    this.files.replaceChildren(new Option(`${files.length} files`, ""), ...options);
    if (files.length > 1) this.counter.after(this.files);
    else this.files.remove();
  }

  /**
   * @param {import("./types.js").SourceRow} row
   * @param {number} file The key of any line in its file.
   * @returns {HTMLElement}
   */
  row({ number, pieces, key, last, owner }, file) {
    if (last) return this.gap(file, number, last, owner);
    const side = element("span", "hl-sides", element("span", "hl-margin"));
    side.append(element("span", "hl-number", `${number}`));
    const spans = pieces?.map(([text, style]) => element("span", style && `hl-${style}`, text));
    const text = element("span", "hl-python-text", ...(spans ?? []));
    const indent = Math.max(text.textContent.search(/\S/), 0);
    text.style.setProperty("--hl-hang", `${Math.min(indent + 4, DEEPEST_HANG)}ch`);
    const row = element("div", "hl-python-row", side, text);
    row.dataset.line = `${number}`;
    if (typeof key !== "number") return row;
    const names = own(this.source?.lines, key)?.steps.join(", ") ?? "";
    if (!pieces) text.replaceWith(element("span", "hl-names", names.slice(0, WIDEST_NAMES)));
    row.classList.add("hl-marked");
    row.addEventListener("click", () => {
      if (window.getSelection()?.isCollapsed) this.line.pick(key);
    });
    // A quick second click is a step, and should not select a word.
    row.addEventListener("mousedown", (event) => event.detail > 1 && event.preventDefault());
    this.marked.set(key, row);
    return row;
  }

  /**
   * Stands for lines that the page does not hold. A kernel can still give them.
   * @param {number} file
   * @param {number} first
   * @param {number} last
   */
  gap(file, first, last, owner = "") {
    const words = first === last ? `⋯ line ${first}` : `⋯ lines ${first} to ${last}`;
    const fill = async () => {
      const rows = await this.host.gap?.(file, first, last);
      this.sheet.focus({ preventScroll: true });
      if (rows) gap.replaceWith(...rows.map((row) => this.row(row, file)));
    };
    const opener = this.host.isLive ? button("hl-link", words, "Show these lines", fill) : words;
    const gap = element("div", "hl-gap", element("span", "", opener, owner && `  class ${owner}`));
    return gap;
  }

  /**
   * @param {number | null} line The chosen one.
   * @param {number[]} held The lines inside what is selected.
   * @param {string} chosen What is selected.
   */
  mark(line, held, chosen) {
    const inside = new Set(held);
    for (const [key, row] of this.marked) {
      row.classList.toggle("hl-of-line", key === line);
      row.classList.toggle("hl-holds-line", key !== line && inside.has(key));
    }
    const [, row] =
      [...this.marked].find(([key]) => (line === null ? inside.has(key) : key === line)) ?? [];
    const revealed = row ? `${line} ${chosen}` : "";
    if (row && revealed !== this.revealed) this.reveal(row);
    this.revealed = revealed;
  }

  /**
   * Says which of the line's instructions is selected.
   * @param {number} place From 0, or -1 if none is.
   * @param {number} listed
   * @param {number} total
   */
  count(place, listed, total) {
    const some = listed < total ? `; steps cover ${numeral(listed)}` : "";
    const words = `${place < 0 ? "" : `${numeral(place + 1)} of `}${counted(total, "instruction")}${some}`;
    this.counter.textContent = total ? words : this.marked.size ? "Click a marked line" : "";
    for (const stepper of this.steppers) stepper.disabled = total === 0;
  }

  /** @param {HTMLElement} row */
  reveal(row) {
    const { clientHeight, scrollTop } = this.sheet;
    this.wanted = clientHeight > 0 ? undefined : row;
    const offset = row.offsetTop - scrollTop;
    if (offset >= TITLE_PIXELS && offset <= clientHeight - row.offsetHeight) return;
    this.sheet.scrollTo(0, row.offsetTop - Math.max(clientHeight / 3, TITLE_PIXELS));
  }

  /** @param {number} by 1 for the next line that has instructions, or -1 for the one before. */
  pickNext(by) {
    const keys = [...this.marked.keys()];
    const place = keys.indexOf(this.line.key ?? -1);
    const next = keys[place < 0 ? 0 : place + by];
    if (next !== undefined) this.line.pick(next);
  }

  dispose() {
    this.resizes.disconnect();
  }
}

/**
 * The code of a line, if the page holds it.
 * @param {import("./types.js").Source | null} source
 * @param {number} key
 */
export function codeIn(source, key) {
  const row = source?.files.flatMap(({ rows }) => rows).find((row) => row.key === key);
  return (row?.pieces ?? [])
    .map(([text]) => text)
    .join("")
    .trim();
}

/** @param {number} number */
function numeral(number) {
  return number.toLocaleString("en");
}

/**
 * @param {number} total
 * @param {string} noun
 */
function counted(total, noun) {
  return total === 1 ? `1 ${noun}` : `${numeral(total)} ${noun}s`;
}
