import { Viewer } from "./viewer.js";

/**
 * The part of anywidget's model that is used here.
 * @typedef {object} Model
 * @property {(trait: string) => any} get
 * @property {(trait: string, value: string) => void} set
 * @property {() => void} save_changes
 * @property {(event: string, listener: () => void) => void} on
 * @property {(event: string, listener: () => void) => void} off
 */

const CHANGES = ["change:_view", "change:selected", "change:computation"];

/** @param {{model: Model, el: HTMLElement}} context */
function render({ model, el }) {
  const viewer = new Viewer((computation, selected) => {
    model.set("selected", selected);
    model.set("computation", computation);
    model.save_changes();
  });
  const update = () => {
    const [view, selected] = [model.get("_view"), model.get("selected")];
    viewer.show(view, selected);
    const pending = view.computation !== model.get("computation") || selected !== viewer.selected;
    if (pending) viewer.say("Waiting for the kernel…");
  };
  el.append(viewer.root);
  update();
  for (const change of CHANGES) model.on(change, update);
  return () => {
    for (const change of CHANGES) model.off(change, update);
    viewer.dispose();
  };
}

export default { render };
