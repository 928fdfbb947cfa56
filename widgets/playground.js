import { button, element, onKeys } from "./dom.js";
import { isSave } from "./guard.js";
import { Link, panel } from "./panel.js";
import { coloured, Editor } from "./playground_editor.js";
import { KeptEdit } from "./playground_edits.js";

const TYPING_PAUSE = 600;
const COLOURED_PANE_UP_TO = 60_000;

/**
 * As `hlo_lab/tools/playground/state.py` makes it.
 * @typedef {object} Bench
 * @property {string} text
 * @property {string} author The view that the text was typed in, if any.
 * @property {import("./playground_edits.js").Edit | null} edit The last that the kernel knows of.
 * @property {string} status
 * @property {string} apology
 * @property {boolean} isSound
 * @property {boolean} hasModule
 * @property {Omit<import("./types.js").Finding, "name">[]} findings
 * @property {Record<string, [text: string, hasFailed: boolean]>} panes Those that are ready.
 */

/** The editor with its findings, and the panes of the result and the optimised form. */
class Playground {
  /** @param {import("./widget.js").Model} model */
  constructor(model) {
    this.model = model;
    this.link = new Link(model);
    this.author = `${Math.random()}`;
    this.timer = 0;
    /** The kernel's text, as it was last seen here. @type {string | null} */
    this.known = null;
    this.kept = new KeptEdit(model);
    this.original = withPlainBreaks(model.get("original"));
    this.editor = new Editor(() => this.edited());
    this.status = element("span", "hl-status");
    this.status.setAttribute("role", "status");
    this.findings = element("div", "hl-findings");
    this.result = element("div", "hl-output");
    this.optimised = element("div", "hl-output");
    this.result.tabIndex = 0;
    this.optimised.tabIndex = 0;
    const run = button("hl-tool", "Run", "Now, with no pause ( Shift+Enter )", () => this.send());
    this.reset = button("hl-tool", "Original", "Go back to the cell's own text", () =>
      this.use(false),
    );
    this.restore = button("hl-tool", "My edit", "Bring back what you last typed", () =>
      this.use(true),
    );
    this.heading = element("span", "", "HLO");
    const foot = element("div", "hl-bar hl-foot", this.status, this.restore, this.reset, run);
    /** @type {(name: string, title: Node | string, ...parts: Node[]) => HTMLElement} */
    const box = (name, title, ...parts) => {
      const heading = element("div", "hl-bar hl-heading", title);
      const made = element("div", `hl-viewer hl-keys ${name}`, heading, ...parts);
      return Object.assign(made, { tabIndex: -1 });
    };
    this.root = element(
      "div",
      "hl-panel",
      box("hl-source", this.heading, this.editor.root, this.findings, foot),
      box("hl-result", "Result on XLA's CPU backend", this.result),
      box("hl-optimised", "Optimised", this.optimised),
    );
    onKeys(this.root, (event) => this.actionOf(event));
    // What comes next, such as a save or a run of a cell, should find the kernel up to date.
    this.root.addEventListener("keydown", (event) => isSave(event) && this.flush());
    this.editor.input.addEventListener("blur", () => this.flush());
  }

  /** @param {KeyboardEvent} event */
  actionOf({ key, target, ctrlKey, metaKey, shiftKey, altKey, isComposing }) {
    const { editor } = this;
    if (isComposing) return undefined;
    if (key === "Enter" && (ctrlKey || metaKey || shiftKey)) return () => this.send();
    if (target !== editor.input || ctrlKey || metaKey || altKey) return undefined;
    return new Map([
      ["Enter", () => editor.breakLine()],
      ["Tab", () => editor.indent(shiftKey)],
      ["Escape", () => this.leaveEditor()],
    ]).get(key);
  }

  /** To a place where Tab goes on to the next control, and no other key does anything. */
  leaveEditor() {
    this.status.tabIndex = -1;
    this.status.focus({ preventScroll: true });
  }

  edited() {
    this.kept.keep(this.editor.input.value, true);
    this.showButtons();
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.send(), TYPING_PAUSE);
    this.say("Editing…", false);
  }

  /**
   * Shows the user's edit or the original. The edit is kept either way.
   * @param {boolean} isEdit
   */
  use(isEdit) {
    const { edit } = this.kept;
    if (edit) this.kept.keep(edit.text, isEdit);
    this.leaveEditor();
    this.replaceText(edit && isEdit ? edit.text : this.original);
  }

  /** @param {string} text */
  replaceText(text) {
    this.editor.input.value = text;
    this.editor.faults.clear();
    this.editor.paint();
    this.showButtons();
    this.send();
  }

  showButtons() {
    const { value } = this.editor.input;
    const edited = this.kept.edit?.text ?? this.original;
    this.heading.textContent = value === this.original ? "HLO" : "HLO (edited)";
    this.reset.hidden = value === this.original;
    this.restore.hidden = edited === value || edited === this.original;
  }

  /** Sends what has been typed, if the pause is still running. */
  flush() {
    if (this.timer) this.send();
  }

  async send() {
    clearTimeout(this.timer);
    this.timer = 0;
    this.say("Waiting for the kernel…", false);
    const error = await this.link.tellLatest({
      text: this.editor.input.value,
      author: this.author,
      edit: this.kept.edit,
    });
    if (error) this.say(error, true);
    else this.update();
  }

  /**
   * @param {string} words
   * @param {boolean} isAlert
   */
  say(words, isAlert) {
    this.status.textContent = words;
    this.status.classList.toggle("hl-alert", isAlert);
  }

  update() {
    /** @type {Bench} */
    const shown = this.model.get("shown");
    const { editor } = this;
    const text = withPlainBreaks(shown.text);
    // An echo of this view's own text would undo what has been typed since.
    const isFirst = this.known === null;
    if (isFirst || (text !== this.known && shown.author !== this.author)) editor.input.value = text;
    this.known = text;
    const { edit } = this.kept;
    this.kept.hear(shown.edit);
    // The notebook may hold what was typed while the kernel was busy, or after the cell was queued.
    if (isFirst && edit && edit.time > (shown.edit?.time ?? 0)) {
      this.replaceText(edit.isInUse ? edit.text : this.original);
    }
    this.showButtons();
    this.fill(this.result, "result", shown);
    this.fill(this.optimised, "optimised", shown);
    if (text !== editor.input.value) return;
    const lined = shown.findings.filter(({ line, severity }) => line && severity !== "note");
    editor.faults = new Map(lined.reverse().map(({ line, severity }) => [line ?? 0, severity]));
    editor.paint();
    this.findings.replaceChildren(...shown.findings.map((finding) => this.item(finding)));
    this.say(shown.apology || shown.status, !shown.isSound || Boolean(shown.apology));
    this.root.classList.toggle("hl-behind", !shown.isSound && shown.hasModule);
  }

  /** @param {Bench["findings"][0]} finding */
  item({ severity, code, message, line }) {
    const about = element("b", "", `${severity} ${code}${line ? `, line ${line}` : ""}`);
    const item = element(line ? "button" : "div", `hl-said hl-${severity}`, about, message);
    if (line) item.addEventListener("click", () => this.editor.goTo(line));
    return item;
  }

  /**
   * @param {HTMLElement} pane
   * @param {string} name
   * @param {Bench} shown
   */
  fill(pane, name, { panes, hasModule }) {
    const [text, hasFailed] = panes[name] ?? [
      hasModule ? "Running…" : "Fix the errors first.",
      false,
    ];
    pane.classList.toggle("hl-quiet", !panes[name]);
    pane.classList.toggle("hl-failed", hasFailed);
    if (text === pane.textContent) return;
    const isHlo = name === "optimised" && !hasFailed && text.length <= COLOURED_PANE_UP_TO;
    pane.replaceChildren(...(isHlo ? coloured(text) : [text]));
  }

  dispose() {
    clearTimeout(this.timer);
    this.link.dispose();
  }
}

/**
 * The text as a textarea holds it.
 * @param {string} text
 */
function withPlainBreaks(text) {
  return text.replace(/\r\n?/g, "\n");
}

export default panel((model) => new Playground(model));
