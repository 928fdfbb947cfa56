const METADATA_KEY = "hlo_lab_edits";
const MOST_EDITS = 20;

/**
 * What was typed in a playground: `Edit` in `hlo_lab/tools/playground/widget.py`.
 * @typedef {{key: string, slot: number, text: string, isInUse: boolean, time: number}} Edit
 */

/** Keeps a playground's edit in the metadata of its cell, which needs no kernel. */
export class KeptEdit {
  /** @param {import("./widget.js").Model} model */
  constructor(model) {
    this.model = model;
    /** @type {{cell: string, key: string, slot: number}} */
    this.place = model.get("place");
    /** @type {Edit | null} */
    this.edit = this.stored.find(({ key }) => key === this.place.key) ?? null;
  }

  /** The cell's model, in JupyterLab and Jupyter Notebook. Elsewhere only the kernel keeps edits. */
  get cell() {
    const cells = /** @type {any} */ (this.model).widget_manager?.context?.model?.cells ?? [];
    return [...cells].find(({ id }) => id === this.place.cell);
  }

  /** @returns {Edit[]} Those of all the cell's playgrounds, and of their earlier sources. */
  get stored() {
    const edits = this.cell?.getMetadata(METADATA_KEY);
    return Array.isArray(edits) ? edits.filter((edit) => typeof edit?.text === "string") : [];
  }

  /** @param {Edit | null} edit The kernel's, which counts if it is the newer. */
  hear(edit) {
    if (edit && edit.time > (this.edit?.time ?? 0)) this.edit = edit;
  }

  /**
   * @param {string} text
   * @param {boolean} isInUse Whether the playground starts with it, or only offers it.
   */
  keep(text, isInUse) {
    const { key, slot } = this.place;
    const time = Math.max(Date.now(), (this.edit?.time ?? 0) + 1);
    this.edit = { key, slot, text, isInUse, time };
    const others = this.stored.filter((edit) => edit.key !== key);
    this.cell?.setMetadata(METADATA_KEY, [...others, this.edit].slice(-MOST_EDITS));
  }
}
