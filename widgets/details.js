import { button, element } from "./dom.js";

/**
 * The contents of the side panel for one instruction.
 * @param {string} name
 * @param {import("./types.js").Details} details
 * @param {{select: (name: string) => void, open: (computation: string) => void}} actions
 */
export function describe(name, details, actions) {
  /** @param {[string, string]} link */
  const neighbour = ([other, shape]) =>
    shape
      ? [button("hl-link", other, "Select", () => actions.select(other)), " ", shapeText(shape)]
      : [`${other} is undefined`];
  /** @param {[string, string]} call */
  const callee = ([attribute, computation]) => [
    `${attribute}: `,
    button("hl-link", computation, "Open this computation", () => actions.open(computation)),
  ];
  const facts = details.facts.flatMap(([key, value]) => [
    element("div", "hl-key", key),
    element("div", "", key === "shape" ? shapeText(value) : value),
  ]);
  return [
    element(
      "div",
      "hl-title",
      element("strong", "", name),
      button("hl-tool", "×", "Close", () => actions.select("")),
    ),
    element("div", "hl-facts", ...facts),
    ...section("Calls", "ul", details.calls.map(callee), details.calls.length),
    ...section("Operands", "ol", details.operands.map(neighbour), details.operandCount),
    ...section("Users", "ul", details.users.map(neighbour), details.userCount),
  ];
}

/**
 * @param {string} title
 * @param {"ul" | "ol"} tag
 * @param {(Node | string)[][]} items
 * @param {number} total
 */
function section(title, tag, items, total) {
  if (total === 0) return [];
  const list = element(tag, "", ...items.map((item) => element("li", "", ...item)));
  list.setAttribute("start", "0");
  const heading = total > items.length ? `${title} (first ${items.length} of ${total})` : title;
  return [element("div", "hl-heading", heading), list];
}

/** @param {string} shape */
function shapeText(shape) {
  const parts = shape.split(/(<=\d+)/);
  const marked = parts.map((part, index) => (index % 2 ? element("b", "hl-bound", part) : part));
  return element("span", "hl-shape", ...marked);
}
