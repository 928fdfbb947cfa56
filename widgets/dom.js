/**
 * Strings among the children become text, never markup.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

/**
 * @param {string} className
 * @param {string} text
 * @param {string} title
 * @param {() => void} action
 */
export function button(className, text, title, action) {
  const made = element("button", className, text);
  made.type = "button";
  made.title = title;
  made.addEventListener("click", action);
  return made;
}

/**
 * The box of a node, in the drawing's units. Read from attributes, so it works while hidden.
 * @param {Element} node
 * @returns {import("./types.js").Area}
 */
export function areaOf(node) {
  const [x, y] = (node.getAttribute("transform")?.match(/-?[\d.]+/g) ?? []).map(Number);
  return { x, y, ...sizeOf(node.querySelector(".hl-box")) };
}

/** @param {Element | null} shape */
export function sizeOf(shape) {
  return {
    width: Number(shape?.getAttribute("width")),
    height: Number(shape?.getAttribute("height")),
  };
}
