import { button, element, shapeText } from "./dom.js";
import { codeIn } from "./source.js";

const LONG_FACT = 44;

/** The details of one instruction or group. */
export class DetailsPane {
  /**
   * @param {import("./types.js").Host} host
   * @param {import("./types.js").Go} go
   * @param {{press: (action: "expand" | "focus") => void, startPath: () => void}} actions
   */
  constructor(host, go, actions) {
    this.host = host;
    this.go = go;
    this.actions = actions;
    this.root = element("aside", "hl-details");
    this.root.tabIndex = 0;
    this.root.setAttribute("aria-label", "Details");
    this.key = "";
  }

  /**
   * Resolves to the details, unless others have been asked for meanwhile.
   * @param {string} key
   */
  async show(key, isWhole = false) {
    if (key !== this.key) {
      this.root.replaceChildren(element("div", "hl-title", element("strong", "", key)));
      this.root.scrollTop = 0;
    }
    this.key = key;
    const { overview } = this.host.state().view;
    const details = key || isWhole ? await this.host.details(key, isWhole) : overview;
    if (key !== this.key) return null;
    this.root.replaceChildren(...this.describe(details));
    return key ? details : null;
  }

  /** @param {import("./types.js").Details} details */
  describe(details) {
    const close = button("hl-tool", "×", "Clear the selection", () => this.go({ select: "" }));
    close.hidden = !this.key;
    const name = element("span", "", element("strong", "", details.title), " ", details.subtitle);
    const facts = details.facts.flatMap(([key, value]) => [
      element("div", "hl-key", key),
      element(
        "div",
        value.length > LONG_FACT || key === "stack" ? "hl-long" : "",
        key === "shape" ? shapeText(value) : value,
      ),
      ...(key === "Python" ? [this.quote(details.at)] : []),
    ]);
    return [
      element("div", "hl-title", name, close),
      element("p", "hl-about", details.about),
      element("div", "hl-actions", ...(this.key ? this.buttons(details) : [])),
      ...details.findings.map(([severity, text]) => element("p", `hl-said hl-${severity}`, text)),
      ...details.grids.flatMap(valueGrid),
      element("div", "hl-facts", ...facts),
      ...details.lists.filter((list) => list.total > 0).flatMap((list) => this.list(list)),
    ];
  }

  /**
   * A line's code. It is no part of the details, which are saved even if the source pane is closed.
   * @param {number | null | undefined} key
   */
  quote(key) {
    const { source, outset } = this.host.state();
    if (typeof key !== "number" || !outset.hasPython) return "";
    const quote = element("div", "hl-quote", codeIn(source, key));
    if (!quote.textContent) {
      this.host.code?.(key).then(
        (code) => quote.append(code),
        () => {},
      );
    }
    return quote;
  }

  /** @param {import("./types.js").Details} details */
  buttons(details) {
    const { press, startPath } = this.actions;
    if (details.opens) {
      const open = button("hl-tool", "Open", "Show it alone", () => press("focus"));
      const expand = button("hl-tool", "Expand", "Show its inside here", () => press("expand"));
      return this.host.isLive ? [expand, open] : [open];
    }
    /** @type {(text: string, title: string, word: string) => HTMLElement} */
    const slice = (text, title, word) =>
      button("hl-tool", text, title, () => this.go({ focus: `${word} ${details.title}` }));
    const slices = [
      slice("Around", "Show its neighbourhood", "around"),
      slice("Feeding", "Show all that feeds it", "feeding"),
      slice("Using", "Show all that uses it", "using"),
      button("hl-tool", "Paths to…", "Show the paths to the next one that you select", startPath),
    ];
    return this.host.isLive ? slices : [];
  }

  /** @param {import("./types.js").LinkList} list */
  list({ title, items, total, isNumbered }) {
    const rows = items.map(({ text, request, aside }) => {
      const link = request ? button("hl-link", text, "Go there", () => this.go(request)) : text;
      return element("li", "", link, " ", element("span", "hl-quiet", shapeText(aside)));
    });
    const made = element(isNumbered ? "ol" : "ul", "", ...rows);
    made.setAttribute("start", "0");
    const heading = element("div", "hl-heading", title);
    if (total > items.length) {
      heading.append(` (${items.length} of ${total.toLocaleString("en")}) `);
      const more = () => this.show(this.key, true);
      if (this.host.isLive) heading.append(button("hl-link", "more", "List more of them", more));
    }
    return [heading, made];
  }
}

/** @param {import("./types.js").Details["grids"][0]} grid */
function valueGrid({ caption, rows }) {
  const cells = rows.flat().map((text) => {
    const cell = element("span", text === null ? "hl-padding" : "", text ?? "");
    if (text === null) cell.title = "Padding: beyond the real size, with no value";
    return cell;
  });
  const grid = element("div", rows.length > 1 ? "hl-grid" : "hl-grid hl-line", ...cells);
  grid.style.gridTemplateColumns = `repeat(${rows[0]?.length ?? 1}, max-content)`;
  return [element("div", "hl-quiet", shapeText(caption)), grid];
}
