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
 * @property {Record<string, Held>} [held] By node or chip. A widget has it while the source is open.
 * @property {Record<string, Details>} [details] Sent ahead, as many as fit.
 * @property {Record<string, Row[]>} [pages] Sent ahead, as many as fit.
 */

/**
 * The key of an instruction's own Python line, and the keys of the lines inside it.
 * @typedef {{at?: number | null, holds?: number[]}} Held
 */

/**
 * The source pane, as `hlo_lab/viewer/explorer/source.py` makes it.
 * @typedef {object} Source
 * @property {{path: string, name: string, key: number, rows: SourceRow[]}[]} files `key` is of any line in it.
 * @property {Record<string, {total: number, steps: string[]}>} lines The instructions, by key.
 * @property {string} hint
 */

/**
 * A line of Python, or a gap that stands for those up to `last`.
 * @typedef {object} SourceRow
 * @property {number} number
 * @property {[string, string][]} [pieces] Text and style, if the text is held.
 * @property {number | null} [key] If it has instructions.
 * @property {number} [last]
 * @property {string} [owner] The class of the method after a gap.
 */

/** @typedef {Record<string, [colour: string, text: string]>} Margin By a line's key, or "none". */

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
 * @property {boolean} hasPython Whether the module came with Python text.
 */

/**
 * @typedef {object} Finding
 * @property {string} severity
 * @property {string} code
 * @property {string} message
 * @property {string} name
 * @property {number | null} line
 * @property {string} source The Python file and line.
 * @property {string} quote That line's code.
 */

/**
 * @typedef {object} Details
 * @property {string} title
 * @property {string} subtitle
 * @property {string} about
 * @property {number} row
 * @property {number | null} [at] The key of its Python line.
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
 * @typedef {{pieces: [string, string, string?][], line: number | null, name?: string, aside?: string} & Held} Row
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
 * @property {Source | null} source
 * @property {Record<string, Margin>} [margins] By overlay.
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
 * @property {(key: number) => Promise<string>} [code] Of a Python line that the state lacks.
 * @property {(key: number, first: number, last: number) => Promise<SourceRow[]>} [gap]
 */

/** @typedef {(move: Move) => void} Go */
/** @typedef {{x: number, y: number, width: number, height: number}} Area */

export {};
