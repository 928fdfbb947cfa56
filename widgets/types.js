/**
 * One graph, as `hlo_lab/viewer/explorer/payload.py` makes it.
 * @typedef {object} View
 * @property {string} focus
 * @property {string[]} expanded
 * @property {{text: string, request: Move}[]} crumbs From the entry down to this view.
 * @property {{repeat: string, number: number, count: number} | null} pager For a repeated block.
 * @property {string} caption
 * @property {string} svg Escaped in Python. With the layers, the only markup that comes from there.
 * @property {number} height
 * @property {number} row Where its text starts.
 * @property {string[]} shown The instructions that are nodes, or folded into them.
 * @property {Details} overview The details of the view itself.
 * @property {Record<string, Layer>} layers By overlay.
 * @property {Record<string, Sizes>} sizes By node.
 * @property {Record<string, Details>} [details] Sent ahead, as many as fit.
 * @property {Record<string, Row[]>} [pages] Sent ahead, as many as fit.
 */

/** @typedef {{svg: string, title: string, swatches: [string, string][]}} Layer */

/**
 * The real sizes that a node's value has, those that it is, and the nodes that feed it.
 * @typedef {{carries: number[], gives: number[], sources: string[]}} Sizes
 */

/**
 * What stays the same from view to view.
 * @typedef {object} Outset
 * @property {number} rows
 * @property {number} pageRows
 * @property {[string, string][]} kinds A colour, and what it stands for.
 * @property {string[]} overlays
 * @property {Finding[]} findings
 * @property {number} findingCount
 * @property {string} tally
 * @property {boolean} isChecked
 */

/**
 * @typedef {object} Finding
 * @property {string} severity
 * @property {string} code
 * @property {string} message
 * @property {string} name
 * @property {number | null} line
 */

/**
 * @typedef {object} Details
 * @property {string} title
 * @property {string} subtitle
 * @property {string} about
 * @property {number} row
 * @property {string} [opens] For a group, the focus that shows its inside.
 * @property {[string, string][]} findings Severity and message.
 * @property {[string, string][]} facts
 * @property {{caption: string, rows: (string | null)[][]}[]} grids A cell of padding is null.
 * @property {LinkList[]} lists
 */

/** @typedef {{title: string, items: Link[], total: number, isNumbered?: boolean}} LinkList */
/** @typedef {{text: string, request: Move | null, aside: string}} Link */

/**
 * A row of text. A piece is its text, its style and, for a link, its target.
 * @typedef {{pieces: [string, string, string?][], line: number | null, name?: string}} Row
 */

/** @typedef {[name: string, opcode: string, shape: string, source: string]} Hit */
/** @typedef {{total: number, hits: Hit[]}} Hits */

/**
 * @typedef {object} Move
 * @property {string} [focus]
 * @property {string[]} [expanded]
 * @property {string} [expand]
 * @property {string} [collapse]
 * @property {string} [select]
 * @property {string} [overlay]
 * @property {boolean} [check]
 */

/**
 * @typedef {object} State
 * @property {View} view
 * @property {Outset} outset
 * @property {string} overlay
 * @property {string} selected
 * @property {string[]} panes
 * @property {string} theme
 */

/**
 * A kernel or a saved file. It holds the state, and calls `Viewer.update` when that changes.
 * @typedef {object} Host
 * @property {boolean} isLive Whether it can lay out new views.
 * @property {string} leftOut
 * @property {() => State} state
 * @property {(move: Move) => Promise<void>} move
 * @property {(trait: "panes" | "theme", value: any) => void} set
 * @property {(key: string, isWhole: boolean) => Promise<Details>} details
 * @property {(number: number) => Promise<Row[] | null>} page
 * @property {(query: string) => Promise<Hits>} search
 */

/** @typedef {(move: Move) => void} Go */
/** @typedef {{x: number, y: number, width: number, height: number}} Area */

export {};
