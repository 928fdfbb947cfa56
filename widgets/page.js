import { Viewer } from "./viewer.js";

/** @type {{views: import("./types.js").View[], selected: string, total: number}} */
const saved = JSON.parse(document.getElementById("hl-data")?.textContent ?? "");

const pageViewer = new Viewer((computation, selected) => {
  const view = saved.views.find((each) => each.computation === computation);
  if (!view) {
    const held = `${saved.views.length} of the module's ${saved.total} computations`;
    pageViewer.say(`${computation} is not in this file, which holds ${held}.`);
  } else if (selected && !Object.hasOwn(view.details, selected)) {
    pageViewer.say(`${selected} is outside the part that was saved. Draw it with around=.`);
  } else {
    pageViewer.show(view, selected);
  }
});
document.body.append(pageViewer.root);
pageViewer.show(saved.views[0], saved.selected);
pageViewer.viewport.frame.focus();
