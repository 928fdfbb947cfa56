/**
 * One computation, or a part of one, as `hlo_lab/views/graph/payload.py` makes it.
 * @typedef {object} View
 * @property {string} computation
 * @property {string[]} path The computations from the entry down to this one.
 * @property {string} caption
 * @property {string} svg Escaped in Python; the only markup that comes from there.
 * @property {string} focus The instruction to open on.
 * @property {Record<string, Details>} details By instruction, for all that are drawn.
 * @property {string[]} findings
 * @property {number} findingCount
 */

/**
 * @typedef {object} Details
 * @property {[string, string][]} facts
 * @property {[string, string][]} operands Name and shape; no shape if it is undefined.
 * @property {[string, string][]} users
 * @property {number} operandCount
 * @property {number} userCount
 * @property {[string, string][]} calls Attribute and computation.
 */

/**
 * Asks for a computation and a selection in it. The host answers by calling `Viewer.show`.
 * @typedef {(computation: string, selected: string) => void} Navigate
 */

/** @typedef {{x: number, y: number, width: number, height: number}} Area */

export {};
