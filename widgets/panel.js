import { guardKeys } from "./guard.js";
import { keepHearing } from "./hearing.js";
import { Requests, stillHider } from "./requests.js";
import { themeAround, watchTheme } from "./theme.js";

/** Requests that resolve to an error's message, or to an empty string. */
export class Link extends Requests {
  /** @type {object | null} */
  latest = null;
  isDraining = false;

  get isBusy() {
    return this.pending.size > 0;
  }

  /**
   * @param {object} message
   * @returns {Promise<string>}
   */
  tell(message) {
    return this.ask(message).then(
      () => "",
      (error) => error.message,
    );
  }

  /**
   * Of the messages that come while one is on its way, only the last is sent.
   * @param {object} message
   */
  async tellLatest(message) {
    this.latest = message;
    if (this.isDraining) return "";
    this.isDraining = true;
    let error = "";
    while (this.latest) {
      const next = this.latest;
      this.latest = null;
      error = await this.tell(next);
    }
    this.isDraining = false;
    return error;
  }
}

/**
 * The module of a widget that stands beside an explorer, and shares its colours and its theme.
 * @param {(model: import("./widget.js").Model) => {root: HTMLElement, update(): void, dispose(): void}} make
 */
export function panel(make) {
  /** @param {{model: import("./widget.js").Model, el: HTMLElement}} context */
  const render = ({ model, el }) => {
    keepHearing(model);
    guardKeys();
    const made = make(model);
    const applyTheme = () => {
      const theme = model.get("theme") === "auto" ? themeAround(el) : model.get("theme");
      for (const part of el.querySelectorAll(".hl-viewer")) part.setAttribute("data-theme", theme);
    };
    const update = () => {
      made.update();
      applyTheme();
    };
    el.classList.add("hl-panel");
    el.append(stillHider(model), made.root);
    const changes = ["change:shown", "change:theme"];
    for (const change of changes) model.on(change, update);
    const stopWatching = watchTheme(el.parentElement ?? el, applyTheme);
    update();
    return () => {
      for (const change of changes) model.off(change, update);
      stopWatching();
      made.dispose();
    };
  };
  return { render };
}
