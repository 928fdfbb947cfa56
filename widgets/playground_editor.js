import { element } from "./dom.js";

const TOKENS =
  /(\/\/.*|\/\*.*?\*\/|"(?:[^"\\\n]|\\.)*")|\b(HloModule|ENTRY|ROOT)\b|\b([a-z]\w*\[[\d,<=? ]*\])|\b([a-z][\w-]*)(?=\()/g;
const TOKEN_STYLES = ["hl-quiet", "hl-word", "hl-shape", "hl-opcode"];
const COLOURED_UP_TO = 60_000;

/** @param {string} line */
export function coloured(line) {
  /** @type {(Node | string)[]} */
  const parts = [];
  let end = 0;
  for (const match of line.matchAll(TOKENS)) {
    const style = TOKEN_STYLES[match.slice(1).findIndex(Boolean)];
    parts.push(line.slice(end, match.index), element("span", style, match[0]));
    end = match.index + match[0].length;
  }
  return [...parts, line.slice(end)];
}

/** A textarea with no colour of its own, over a numbered and coloured copy of its text. */
export class Editor {
  /** @param {() => void} onEdit */
  constructor(onEdit) {
    this.input = element("textarea", "hl-input");
    this.input.spellcheck = false;
    this.input.wrap = "off";
    this.input.setAttribute("autocapitalize", "off");
    this.input.setAttribute("aria-label", "HLO editor");
    this.copy = element("div", "hl-copy");
    this.copy.setAttribute("aria-hidden", "true");
    /** @type {Map<number, string>} The worst severity on each line. */
    this.faults = new Map();
    this.root = element("div", "hl-editor", this.copy, this.input);
    this.input.addEventListener("input", () => {
      this.paint();
      onEdit();
    });
    this.input.addEventListener("scroll", () => this.follow());
  }

  paint() {
    const { value } = this.input;
    const rows = value.split("\n").map((line, index) => {
      const parts = value.length <= COLOURED_UP_TO ? coloured(line) : [line];
      const fault = this.faults.get(index + 1);
      const number = element("span", "hl-gutter", `${index + 1}`);
      return element("div", fault ? `hl-faulty hl-${fault}` : "", number, ...parts);
    });
    this.copy.replaceChildren(element("div", "hl-lines", ...rows));
    this.follow();
  }

  follow() {
    this.copy.scrollTo(this.input.scrollLeft, this.input.scrollTop);
  }

  /** @param {number} line */
  goTo(line) {
    const { input } = this;
    const before = input.value.split("\n", line - 1).reduce((sum, x) => sum + x.length + 1, 0);
    input.focus({ preventScroll: true });
    input.setSelectionRange(before, before);
    const row = this.copy.firstElementChild?.children[line - 1];
    if (row instanceof HTMLElement) input.scrollTo(0, row.offsetTop - input.clientHeight / 2);
  }

  /** The new line is indented as the one above it. */
  breakLine() {
    const { value, selectionStart } = this.input;
    const line = value.slice(0, selectionStart).split("\n").at(-1) ?? "";
    const indent = `${line.match(/^ */)}${line.endsWith("{") ? "  " : ""}`;
    this.insert(`\n${indent}`);
  }

  /**
   * Tab: spaces at the caret, or before each line of a selection. Shift+Tab takes them off again.
   * @param {boolean} isOutward
   */
  indent(isOutward) {
    const { input } = this;
    const { value, selectionStart, selectionEnd } = input;
    const isCaret = selectionStart === selectionEnd;
    if (isCaret && !isOutward) return this.insert("  ");
    const start = value.slice(0, selectionStart).lastIndexOf("\n") + 1;
    const end = `${value}\n`.indexOf("\n", isCaret ? selectionEnd : selectionEnd - 1);
    const lines = value.slice(start, end);
    const moved = isOutward ? lines.replace(/^ {1,2}/gm, "") : lines.replace(/^/gm, "  ");
    if (moved === lines) return;
    input.setSelectionRange(start, end);
    this.insert(moved);
    const caret = Math.max(start, selectionStart + moved.length - lines.length);
    input.setSelectionRange(isCaret ? caret : start, isCaret ? caret : start + moved.length);
  }

  /**
   * Puts text in place of the selection. No other way to do so can be undone.
   * @param {string} text
   */
  insert(text) {
    document.execCommand("insertText", false, text);
  }
}
