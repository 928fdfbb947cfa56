import { button, element } from "./dom.js";

const PANE_NAMES = ["source", "text", "details", "findings"];

/** The breadcrumb of a view, and the controls that mirror the host's state. */
export class Toolbar {
  /**
   * @param {import("./types.js").Host} host
   * @param {import("./types.js").Go} go
   */
  constructor(host, go) {
    this.go = go;
    this.path = element("nav", "hl-path");
    this.path.setAttribute("aria-label", "Breadcrumb");
    this.overlays = element("select", "hl-tool");
    this.overlays.title = "Colour by";
    this.overlays.setAttribute("aria-label", "Colour by");
    this.overlays.addEventListener("change", () => go({ overlay: this.overlays.value }));
    this.toggles = PANE_NAMES.map((name) =>
      button("hl-tool", name[0].toUpperCase() + name.slice(1), `Show or hide the ${name}`, () => {
        const { panes } = host.state();
        const open = PANE_NAMES.filter((pane) => panes.includes(pane) !== (pane === name));
        host.set("panes", open);
      }),
    );
    /** @type {import("./types.js").View | null} */
    this.view = null;
  }

  /** @param {import("./types.js").State} state */
  show({ view, outset, overlay, panes }) {
    this.toggles.forEach((toggle, index) => {
      toggle.setAttribute("aria-pressed", `${panes.includes(PANE_NAMES[index])}`);
    });
    const faults = outset.tally.split(", ").filter((part) => /error|warning/.test(part));
    this.toggles[3].textContent = faults[0] ?? "Findings";
    const choices = outset.overlays.map((name) => new Option(`Colour: ${name}`, name));
    this.overlays.replaceChildren(new Option("Colour: opcode", ""), ...choices);
    this.overlays.value = overlay;
    if (view === this.view) return;
    this.view = view;
    const links = view.crumbs.slice(0, -1).flatMap(({ text, request }) => {
      return [button("hl-link", text, `Go up to ${text}`, () => this.go(request)), "›"];
    });
    const here = element("strong", "", view.crumbs.at(-1)?.text ?? "");
    this.path.replaceChildren(...links, here, ...this.pager(view));
  }

  /** @param {import("./types.js").View} view */
  pager({ pager }) {
    if (!pager) return [];
    const flip = (/** @type {number} */ by) => () =>
      this.go({ focus: `${pager.repeat}.${(pager.number + by + pager.count) % pager.count}` });
    return [
      button("hl-tool", "‹", "Previous block", flip(-1)),
      button("hl-tool", "›", "Next block", flip(1)),
    ];
  }
}
