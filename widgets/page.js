import { guardKeys } from "./guard.js";
import { unpack } from "./packed.js";
import { SavedFile } from "./saved.js";
import { Viewer } from "./viewer.js";

const savedScript = /** @type {HTMLScriptElement} */ (document.getElementById("hl-data"));
const isPlain = savedScript.type === "application/json";
const savedData = isPlain ? JSON.parse(savedScript.text) : await unpack(savedScript.text);
/** @type {Viewer} */
const pageViewer = new Viewer(new SavedFile(savedData, () => pageViewer.update()));
document.body.append(pageViewer.root);
pageViewer.update();
// Inside a notebook, that would take the keyboard from the user's cell.
if (window.top === window) pageViewer.graph.viewport.frame.focus();
else guardKeys();
