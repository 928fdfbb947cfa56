import { element } from "./dom.js";

/** What `hl.check`, the loader and a trace found. A click selects the instruction. */
export class FindingsPane {
  /** @param {import("./types.js").Go} go */
  constructor(go) {
    this.go = go;
    this.root = element("section", "hl-findings");
    this.root.setAttribute("aria-label", "Findings");
    this.shown = "";
  }

  /**
   * @param {import("./types.js").Outset} outset
   * @param {string} selected
   */
  show({ findings, findingCount, tally, isChecked }, selected) {
    const title = `Findings: ${isChecked ? tally : "checking…"}`;
    if (title !== this.shown) {
      this.shown = title;
      const rest = `${findings.length} of ${findingCount} are listed. hl.check has all.`;
      this.root.replaceChildren(
        element("div", "hl-heading", title),
        ...findings.map((finding) => this.item(finding)),
        ...(findingCount > findings.length ? [element("p", "hl-quiet", rest)] : []),
      );
    }
    for (const item of this.root.querySelectorAll("[data-select]")) {
      item.classList.toggle("hl-selected", item.getAttribute("data-select") === selected);
    }
  }

  /** @param {import("./types.js").Finding} finding */
  item({ severity, code, message, name, line, source, quote }) {
    const about = `${severity} ${code}${line ? `, line ${line}` : ""}`;
    const parts = [element("b", "", about), element("span", "", message)];
    if (source) parts.push(element("span", "hl-place", source));
    if (quote) parts.push(element("span", "hl-quote", quote));
    const item = element(name ? "button" : "div", `hl-said hl-${severity}`, ...parts);
    if (name) {
      item.setAttribute("data-select", name);
      item.addEventListener("click", () => this.go({ select: name }));
    }
    return item;
  }
}
