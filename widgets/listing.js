import { element } from "./dom.js";

const ROW_PIXELS = 18;
const SPARE_ROWS = 12;
const PAGES_KEPT = 60;
/** Browsers cap the height of an element, so a longer text scrolls faster than its bar. */
const TALLEST_TEXT = 8_000_000;

/** The module's text. Only the rows in sight exist, and they are fetched a page at a time. */
export class TextPane {
  /**
   * @param {import("./types.js").Host} host
   * @param {import("./types.js").Go} go
   */
  constructor(host, go) {
    this.host = host;
    this.selected = "";
    /** @type {number | null} The key of the Python line that is lit. */
    this.line = null;
    /** @type {Map<number, import("./types.js").Row[] | null | undefined>} Undefined while asked. */
    this.pages = new Map();
    /** @type {Map<number, HTMLElement>} */
    this.rows = new Map();
    /** @type {number | null} A row to show as soon as the pane has a size. */
    this.wanted = null;
    this.asked = 0;
    this.sheet = element("div", "hl-rows");
    this.root = element("div", "hl-text", this.sheet);
    this.root.tabIndex = 0;
    this.root.setAttribute("aria-label", "HLO text");
    this.length = host.state().outset.rows;
    this.sheet.style.height = `${Math.min(this.length * ROW_PIXELS, TALLEST_TEXT)}px`;
    this.root.addEventListener("scroll", () => this.draw(), { passive: true });
    this.root.addEventListener("click", ({ target }) => {
      if (!(target instanceof Element) || !window.getSelection()?.isCollapsed) return;
      const link = target.closest("[data-select], [data-focus]");
      const focus = link?.getAttribute("data-focus");
      if (link) go(focus ? { focus } : { select: link.getAttribute("data-select") ?? "" });
    });
    this.resizes = new ResizeObserver(() =>
      this.wanted === null ? this.draw() : this.reveal(this.wanted),
    );
    this.resizes.observe(this.root);
  }

  /** How many pixels of text one pixel of scrolling stands for. */
  get stretch() {
    const whole = this.length * ROW_PIXELS;
    const height = this.root.clientHeight;
    return whole > TALLEST_TEXT ? (whole - height) / (TALLEST_TEXT - height) : 1;
  }

  /**
   * @param {string} name
   * @param {number | null} line
   */
  select(name, line) {
    this.selected = name;
    this.line = line;
    for (const row of this.rows.values()) this.mark(row);
  }

  /** @param {number} row */
  reveal(row) {
    const { clientHeight, scrollTop } = this.root;
    this.wanted = clientHeight > 0 ? null : row;
    const offset = row * ROW_PIXELS - scrollTop * this.stretch;
    if (offset < 0 || offset > clientHeight - ROW_PIXELS) {
      const above = Math.floor(clientHeight / 3 / ROW_PIXELS);
      this.root.scrollTo(0, ((row - above) * ROW_PIXELS) / this.stretch);
    }
    this.draw();
  }

  draw() {
    const { clientHeight, scrollTop } = this.root;
    if (clientHeight === 0) return;
    const top = scrollTop * this.stretch;
    const first = Math.max(0, Math.floor(top / ROW_PIXELS) - SPARE_ROWS);
    const last = Math.min(this.length, Math.ceil((top + clientHeight) / ROW_PIXELS) + SPARE_ROWS);
    for (const [number, row] of this.rows) {
      if (number >= first && number < last) continue;
      row.remove();
      this.rows.delete(number);
    }
    /** @type {HTMLElement | null} */
    let previous = null;
    for (let number = first; number < last; number++) {
      const row = this.rows.get(number) ?? this.build(number);
      if (!row) continue;
      // In the order of the text, so that what is copied from it is too.
      if (!row.parentNode && previous) previous.after(row);
      else if (!row.parentNode) this.sheet.prepend(row);
      this.rows.set(number, row);
      row.style.top = `${number * ROW_PIXELS - top + scrollTop}px`;
      previous = row;
    }
    const size = this.host.state().outset.pageRows;
    for (const ahead of [first - size / 2, last + size / 2]) {
      if (ahead >= 0 && ahead < this.length) this.fetch(Math.floor(ahead / size));
    }
  }

  /** @param {number} page */
  fetch(page) {
    const sent = this.host.state().view.pages?.[page];
    if (sent) this.pages.set(page, sent);
    // A drag of the bar passes many pages, which would queue up in the kernel.
    if (this.pages.has(page) || this.asked >= 3) return;
    this.pages.set(page, undefined);
    this.asked += 1;
    const keep = (/** @type {import("./types.js").Row[] | null} */ rows) => {
      this.asked -= 1;
      this.pages.set(page, rows);
      if (this.pages.size > PAGES_KEPT) this.pages.delete([...this.pages.keys()][0]);
      this.draw();
    };
    this.host.page(page).then(keep, () => keep(null));
  }

  /** @param {number} number */
  build(number) {
    const size = this.host.state().outset.pageRows;
    this.fetch(Math.floor(number / size));
    const page = this.pages.get(Math.floor(number / size));
    if (page === undefined) return null;
    if (page === null) return element("div", "hl-row hl-quiet", "        (not in this copy)");
    const { pieces, line, name, aside, at, holds } = page[number % size];
    const spans = pieces.map(([text, style, target]) => {
      const span = element("span", style && `hl-${style}`, text);
      if (target) span.setAttribute(style === "callee" ? "data-focus" : "data-select", target);
      return span;
    });
    const gutter = element("span", "hl-gutter", `${line ?? ""}`);
    const row = element("div", "hl-row", gutter, element("span", "", ...spans));
    if (aside) row.append(element("span", "hl-aside", aside));
    row.dataset.lines = [at, ...(holds ?? [])].join(" ");
    if (name) row.setAttribute("data-select", name);
    this.mark(row);
    return row;
  }

  /** @param {HTMLElement} row */
  mark(row) {
    const place = row.dataset.lines?.split(" ").indexOf(`${this.line}`) ?? -1;
    row.classList.toggle("hl-of-line", place === 0);
    row.classList.toggle("hl-holds-line", place > 0);
    for (const part of [row, ...row.querySelectorAll("[data-select]")]) {
      part.classList.toggle("hl-selected", part.getAttribute("data-select") === this.selected);
    }
  }

  dispose() {
    this.resizes.disconnect();
  }
}
