// Jupyter takes a key that is typed in an output for a command: X cuts the cell, and D D deletes it.
// The guard keeps the keys in a scope, which is an element of class `hl-keys` or one of our figures.

const NO_SHORTCUTS = "data-lm-suppress-shortcuts";
const TAB_STOPS = "a[href], button, input, select, textarea, summary, iframe, [tabindex]";

/** Starts the guard. One serves all the scopes of a page, those that come later too. */
export function guardKeys() {
  if ("hloLabGuardsKeys" in window) return;
  Object.assign(window, { hloLabGuardsKeys: true });
  /** @type {HTMLElement[]} The scopes in which the user is working, the innermost first. */
  let active = [];
  /** @type {Element | undefined} */
  let marked;
  /** @type {<Type extends keyof WindowEventMap>(type: Type, act: (event: WindowEventMap[Type]) => void) => void} */
  const capture = (type, act) => window.addEventListener(type, act, true);

  capture("focusin", (event) => {
    active = scopesOf(event);
  });
  capture("pointerdown", (event) => {
    active = scopesOf(event);
    // A click on plain text, or one whose default is prevented, would leave the focus on the cell.
    if (active.length > 0 && !active[0].matches(":focus-within")) focusScope(active[0]);
  });
  capture("keydown", (event) => {
    const [target] = event.composedPath();
    const outermost = scopesOf(event).at(-1);
    marked?.removeAttribute(NO_SHORTCUTS);
    if (outermost && target instanceof Element) {
      // A front end that sees a key before its target does heeds only this mark on the target.
      target.toggleAttribute(NO_SHORTCUTS, !isSave(event));
      marked = target;
      outermost.addEventListener("keydown", keepKey);
      return;
    }
    // The focus falls to the body when its element is replaced, hidden or disabled.
    const remaining = target === document.body && active.find(isShown);
    if (!remaining) return;
    focusScope(remaining);
    if (!isSave(event)) event.stopImmediatePropagation();
    if (event.key === "Tab") event.preventDefault();
  });
  // A browser has one undo history for a page, so Ctrl+Z can go on into any other editor.
  capture("beforeinput", (event) => {
    const [target] = event.composedPath();
    if (!active.some(isShown) || (target instanceof Element && target.matches(":focus"))) return;
    event.preventDefault();
    event.stopImmediatePropagation();
  });
}

/**
 * Whether the key saves the notebook. It is the only one that Jupyter gets.
 * @param {KeyboardEvent} event
 */
export function isSave({ key, ctrlKey, metaKey }) {
  return (ctrlKey || metaKey) && key.toLowerCase() === "s";
}

/**
 * The scopes around an event's target, the innermost first.
 * @param {Event} event
 * @returns {HTMLElement[]}
 */
function scopesOf(event) {
  const isScope = (/** @type {any} */ part) =>
    part instanceof HTMLElement &&
    (part.matches(".hl-keys") || /** @type {any} */ (part).layout?.meta === "hlo-lab");
  return /** @type {HTMLElement[]} */ (event.composedPath().filter(isScope));
}

/** @param {Element} part */
function isShown(part) {
  return part.getClientRects().length > 0;
}

/** @param {HTMLElement} scope */
function focusScope(scope) {
  scope.tabIndex = -1;
  scope.style.outline = "none";
  scope.focus({ preventScroll: true });
}

/**
 * Ends a key's way at the outermost scope, after the controls inside have had it.
 * @param {KeyboardEvent} event
 */
function keepKey(event) {
  const scope = /** @type {HTMLElement} */ (event.currentTarget);
  if (isSave(event) || scope !== scopesOf(event).at(-1)) return;
  event.stopPropagation();
  if (event.defaultPrevented || event.altKey || event.metaKey) return;
  if (event.key === "Tab" && !event.ctrlKey) {
    event.preventDefault();
    nextTabStop(scope, /** @type {Element} */ (event.composedPath()[0]), event.shiftKey)?.focus();
  } else if (event.key === "m" && event.ctrlKey) {
    event.preventDefault();
    const around = scope.parentElement?.closest("[tabindex]");
    if (around instanceof HTMLElement) around.focus();
    else window.parent.focus();
  }
}

/**
 * The control that Tab goes to. It goes round, since what is typed after the last would be commands.
 * @param {HTMLElement} scope
 * @param {Element} from
 * @param {boolean} isBackward
 */
function nextTabStop(scope, from, isBackward) {
  const stops = /** @type {HTMLElement[]} */ ([...scope.querySelectorAll(TAB_STOPS)]).filter(
    (stop) => stop.tabIndex >= 0 && !stop.matches(":disabled") && isShown(stop),
  );
  if (isBackward) stops.reverse();
  const side = isBackward ? Node.DOCUMENT_POSITION_PRECEDING : Node.DOCUMENT_POSITION_FOLLOWING;
  return stops.find((stop) => from.compareDocumentPosition(stop) & side) ?? stops.at(0);
}
