import { Chart } from "./chart.js";
import { button, element } from "./dom.js";
import { watchTheme } from "./theme.js";

/**
 * A kernel or a saved file.
 * @typedef {object} BoardHost
 * @property {import("./chart.js").Tab[]} tabs
 * @property {string[]} graphs Their keys.
 * @property {(graph: string, instruction: string) => Promise<void>} select With no instruction,
 *   it only shows the graph.
 * @property {(tab: number, from: number, to: number) => Promise<import("./chart.js").Detail>} detail
 */

const SLOW_ANSWER = 700;
const CLICK_HINT = "Click an op to select it in the graph.";

/** Charts in tabs, over a line that says what is going on and which graph is shown. */
export class Board {
  /** @param {BoardHost} host */
  constructor(host) {
    this.host = host;
    this.current = 0;
    this.status = element("span", "hl-board-status");
    this.status.setAttribute("role", "status");
    this.charts = host.tabs.map(
      (tab, number) =>
        new Chart(tab, {
          choose: (customdata) => this.choose(customdata),
          detail: (from, to) => this.awaiting(host.detail(number, from, to)),
          say: (words) => this.say(words),
        }),
    );
    this.tabs = host.tabs.map(({ title }, number) => {
      const tab = button("hl-tab", title, "", () => this.open(number));
      tab.setAttribute("role", "tab");
      return tab;
    });
    const tabList = element("div", "hl-tabs", ...this.tabs);
    tabList.setAttribute("role", "tablist");
    tabList.hidden = this.tabs.length < 2;
    this.picker = element("select", "", ...host.graphs.map((key) => new Option(key, key)));
    this.picker.setAttribute("aria-label", "Module");
    this.picker.hidden = host.graphs.length < 2;
    this.picker.addEventListener("change", () => this.select(this.picker.value, ""));
    this.drawButton = button("", "Draw the graph", "", () => this.select(this.picker.value, ""));
    this.drawButton.hidden = true;
    this.panel = element("div", "hl-charts", ...this.charts.map((chart) => chart.root));
    const foot = element("div", "hl-board-foot", this.status, this.drawButton, this.picker);
    this.root = element("div", "hl-board tex2jax_ignore mathjax_ignore", tabList, this.panel, foot);
    this.stopWatching = watchTheme(this.root, () => this.charts[this.current]?.refresh());
    this.open(0);
  }

  /** @param {number} wanted */
  open(wanted) {
    this.current = wanted;
    this.charts.forEach((chart, number) => {
      chart.root.hidden = number !== wanted;
      this.tabs[number].setAttribute("aria-selected", `${number === wanted}`);
    });
    this.panel.classList.toggle("hl-tall", Boolean(this.host.tabs[wanted]?.zoom));
    this.panel.scrollTop = 0;
    this.charts[wanted]?.refresh();
    this.say("");
  }

  /** @param {unknown} customdata */
  choose(customdata) {
    const [graph, instruction] = Array.isArray(customdata) ? customdata : [];
    if (!instruction || !this.host.graphs.includes(graph)) return false;
    this.select(graph, instruction);
    return true;
  }

  /**
   * @param {string} graph
   * @param {string} instruction
   */
  async select(graph, instruction) {
    await this.awaiting(this.host.select(graph, instruction));
    this.say(instruction && `${instruction} is selected in the graph below.`);
  }

  /** @param {string} graph The one on show, if any. */
  showing(graph) {
    if (graph) this.picker.value = graph;
    this.drawButton.hidden = Boolean(graph) || this.host.graphs.length === 0;
  }

  /**
   * Says so if the answer is slow, or an error. After an error, the promise never settles.
   * @template Answer
   * @param {Promise<Answer>} answer
   * @returns {Promise<Answer>}
   */
  awaiting(answer) {
    const timer = setTimeout(() => this.say("Working, or waiting for the kernel…"), SLOW_ANSWER);
    return new Promise((resolve) => {
      answer.finally(() => clearTimeout(timer)).then(resolve, (error) => this.say(error.message));
    });
  }

  /** @param {string} words */
  say(words) {
    const chart = this.charts[this.current];
    const isLinked = (/** @type {any} */ { customdata }) =>
      Array.isArray(customdata) && customdata.some((row) => this.host.graphs.includes(row?.[0]));
    const hint = chart?.tab.data.some(isLinked) ? CLICK_HINT : "";
    this.status.textContent = words || `${chart?.note ?? ""} ${hint}`.trim();
  }

  dispose() {
    this.stopWatching();
    for (const chart of this.charts) chart.dispose();
  }
}
