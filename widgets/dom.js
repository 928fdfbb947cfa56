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
 * Acts on the keys that are typed inside an element.
 * @param {HTMLElement} root
 * @param {(event: KeyboardEvent) => (() => unknown) | undefined} actionOf What a key does, if anything.
 */
export function onKeys(root, actionOf) {
  root.addEventListener("keydown", (event) => {
    const action = actionOf(event);
    if (action) event.preventDefault();
    action?.();
  });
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

/**
 * A name from the user's module can be `constructor` or `__proto__`.
 * @template Value
 * @param {Record<string, Value> | undefined} record
 * @param {string | number} key
 */
export function own(record, key) {
  return record && Object.hasOwn(record, key) ? record[key] : undefined;
}

/** @param {string} shape */
export function shapeText(shape) {
  const parts = shape.split(/(<=\d+|\d+ of ≤\d+)/);
  const marked = parts.map((part, index) => (index % 2 ? element("b", "hl-bound", part) : part));
  return element("span", "", ...marked);
}

/** @param {string} colour A name in the palette. */
export function swatch(colour) {
  const made = element("span", "hl-swatch");
  made.style.background = `var(--hl-${colour})`;
  return made;
}

/**
 * Follows the pointer from when it goes down until it is let go.
 * @param {PointerEvent} down
 * @param {(dx: number, dy: number) => void} onMove
 * @param {() => void} [onEnd]
 */
export function followDrag(down, onMove, onEnd) {
  const gesture = new AbortController();
  const { signal } = gesture;
  const finish = () => {
    gesture.abort();
    onEnd?.();
  };
  /** @param {PointerEvent} move */
  const follow = (move) => onMove(move.clientX - down.clientX, move.clientY - down.clientY);
  window.addEventListener("pointermove", follow, { signal });
  window.addEventListener("pointerup", finish, { signal });
  window.addEventListener("pointercancel", finish, { signal });
}

/** @param {import("./types.js").Area} area */
export function middleOf({ x, y, width, height }) {
  return { x: x + width / 2, y: y + height / 2 };
}

/**
 * The smallest area that holds two others.
 * @param {import("./types.js").Area} a
 * @param {import("./types.js").Area} b
 */
export function unionOf(a, b) {
  const [x, y] = [Math.min(a.x, b.x), Math.min(a.y, b.y)];
  const width = Math.max(a.x + a.width, b.x + b.width) - x;
  return { x, y, width, height: Math.max(a.y + a.height, b.y + b.height) - y };
}
