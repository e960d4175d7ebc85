// The page that sums up runs, failures, waits, tokens and cost over time, by agent and by user.

import * as api from "./api.js";
import { barChart } from "./chart.js";
import { choices, segments } from "./controls.js";
import { h, header, keepingFocus, setText } from "./dom.js";
import { amount, compactAmount, cost } from "./format.js";

const POLL = 10_000;
const HOUR = 3_600_000;
/** How many agents, and how many users, a table has at most. */
const ROWS = 50;
const RANGES = [
  ["1", "24 hours"],
  ["7", "7 days"],
  ["30", "30 days"],
];

const tokens = ({ input_tokens, output_tokens }) => input_tokens + output_tokens;
const share = (part, whole) => (whole ? `${+((100 * part) / whole).toFixed(1)}% of runs` : "");

/** For each figure: its name, how it is read and written, and what its tile adds. */
const FIGURES = {
  runs: { name: "Runs", of: (it) => it.runs, tone: "busy", note: () => "that have ended" },
  failures: {
    name: "Failures",
    of: (it) => it.failures,
    tone: "bad",
    note: (it) => share(it.failures, it.runs),
  },
  waits: { name: "Waits", of: (it) => it.waits, tone: "warn", note: () => "for a person" },
  tokens: {
    name: "Tokens",
    of: tokens,
    tone: "busy",
    note: (it) => `${compactAmount(it.input_tokens)} in · ${compactAmount(it.output_tokens)} out`,
  },
  cost: {
    name: "Cost",
    of: (it) => it.cost,
    format: cost,
    tone: "good",
    note: () => "where prices are known",
  },
};

const written = ({ of, format = amount }, activity) => format(of(activity));

/** Returns the starts of the chart's bars: the last 24 hours, or the last days in local time. */
function periods(days) {
  const now = api.now();
  if (days === 1)
    return Array.from({ length: 24 }, (_, at) => now - (now % HOUR) - (23 - at) * HOUR);
  const day = new Date(now);
  const [year, month, date] = [day.getFullYear(), day.getMonth(), day.getDate()];
  return Array.from({ length: days }, (_, at) => +new Date(year, month, date - (days - 1 - at)));
}

export class OverviewPage {
  #banner = h("p.banner", { role: "status" });
  #now = h("p.now");
  #chartTitle = h("h2");
  #chart = h("div");
  #tables = h("div.tables", { tabindex: -1 });
  #tiles = new Map(
    Object.keys(FIGURES).map((key) => [key, [h("strong", "–"), h("span.note.clip")]]),
  );
  #body;
  #choice;
  #user;
  #overview;
  #starts;
  #loads = 0;
  #timer;

  constructor(user) {
    this.#user = user;
    const given = choices.read();
    this.#choice = {
      days: RANGES.some(([days]) => days === given.days) ? given.days : "1",
      figure: Object.hasOwn(FIGURES, given.figure) ? given.figure : "runs",
    };
    const tile = ([key, { name }]) => [key, h("span.caption", name), ...this.#tiles.get(key)];
    const tiles = segments(
      "div.tiles",
      "Figure",
      Object.entries(FIGURES).map(tile),
      this.#choice.figure,
      (figure) => {
        choices.write(Object.assign(this.#choice, { figure }));
        this.#draw();
      },
    );
    const range = segments("div.segments", "Period", RANGES, this.#choice.days, (days) => {
      choices.write(Object.assign(this.#choice, { days }));
      this.#load();
    });
    this.#body = h(
      "div.wide.overview",
      { tabindex: -1 },
      h("div.lead", this.#now, range),
      h("section.card", tiles, h("div.over-time", this.#chartTitle, this.#chart)),
      this.#tables,
    );
    const whose = h("span.tag", user.admin ? "All users" : "Your sessions");
    this.element = h(
      "div.page",
      header(h("h1", "Overview"), whose),
      this.#banner,
      h("div.scroll", this.#body),
    );
    document.title = "Overview · haltable";
    this.#timer = setInterval(() => document.hidden || this.#load(), POLL);
    this.#load();
  }

  close() {
    clearInterval(this.#timer);
  }

  focus() {
    this.#body.focus({ preventScroll: true });
  }

  async #load() {
    const load = ++this.#loads;
    const starts = periods(Number(this.#choice.days));
    try {
      const hours = Math.floor(api.now() / HOUR) - Math.ceil(starts[0] / HOUR) + 1;
      const overview = await api.overview({ hours });
      if (load !== this.#loads) return;
      setText(this.#banner, "");
      if (JSON.stringify(overview) === JSON.stringify(this.#overview)) return;
      [this.#overview, this.#starts] = [overview, starts];
      keepingFocus(() => this.#draw());
    } catch (error) {
      setText(this.#banner, error.message);
    }
  }

  #draw() {
    if (!this.#overview) return;
    const { running, waiting, total, agents, users } = this.#overview;
    const link = (status, count, tone) =>
      h(
        "a",
        { href: `#/sessions?status=${status}`, "data-tone": count ? tone : "plain" },
        `${amount(count)} ${status}`,
      );
    this.#now.replaceChildren(
      h("span.caption", "Now"),
      link("running", running, "busy"),
      link("waiting", waiting, "warn"),
    );
    for (const [key, [value, note]] of this.#tiles) {
      setText(value, written(FIGURES[key], total));
      setText(note, FIGURES[key].note(total));
    }
    this.#drawChart();
    const byUser = this.#user.admin ? [this.#table("user", users)] : [];
    this.#tables.replaceChildren(this.#table("agent", agents), ...byUser);
  }

  #drawChart() {
    const figure = FIGURES[this.#choice.figure];
    const starts = this.#starts;
    const isByHour = starts[1] - starts[0] === HOUR;
    const style = isByHour
      ? { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }
      : { month: "short", day: "numeric" };
    const format = figure.format ?? amount;
    const bar = (start, index) => {
      const hours = this.#overview.hours.filter(
        ({ time }) => time >= start && !(time >= starts[index + 1]),
      );
      const sum = (of) => hours.reduce((sum, hour) => sum + of(hour), 0);
      const [value, part] = [
        sum(figure.of),
        figure === FIGURES.runs ? sum(FIGURES.failures.of) : 0,
      ];
      const label = new Date(start).toLocaleString(undefined, style);
      const description = `${label} · ${figure.name}: ${format(value)}${part ? ` · Failures: ${amount(part)}` : ""}`;
      return { label, value, part, description };
    };
    const legend = figure === FIGURES.runs ? h("span.note.legend", "Failures") : "";
    this.#chartTitle.replaceChildren(`${figure.name} by ${isByHour ? "hour" : "day"}`, legend);
    const axis = {
      format: figure.format ?? compactAmount,
      isWhole: !figure.format,
      tone: figure.tone,
    };
    this.#chart.replaceChildren(barChart(starts.map(bar), axis));
  }

  /** `kind` is `agent` or `user`. The rows are in the order of the chosen figure. */
  #table(kind, rows) {
    const chosen = FIGURES[this.#choice.figure];
    const sorted = rows.toSorted((a, b) => chosen.of(b) - chosen.of(a));
    const figures = Object.values(FIGURES);
    const link = (query, text) =>
      h("a", { href: `#/sessions?${new URLSearchParams(query)}` }, text);
    const cell = (figure, row) => {
      const text = written(figure, row);
      const leadsOn = figure === FIGURES.failures && row.failures > 0;
      const content = leadsOn ? link({ [kind]: row.name, status: "failed" }, text) : text;
      return h(figure.of(row) ? "td" : "td.zero", content);
    };
    const line = (row) => {
      const meter = h("span.meter", { "data-tone": chosen.tone });
      meter.style.width = `${(100 * chosen.of(row)) / (chosen.of(sorted[0]) || 1)}%`;
      const name = h("th", { scope: "row" }, link({ [kind]: row.name }, row.name), meter);
      return h("tr", name, ...figures.map((figure) => cell(figure, row)));
    };
    const head = h(
      "tr",
      ...[`By ${kind}`, ...figures.map(({ name }) => name)].map((name) =>
        h("th", { scope: "col" }, name),
      ),
    );
    const left = sorted.length - ROWS;
    const note = !rows.length
      ? "Nothing has run in this period."
      : left > 0 && `Not shown: ${amount(left)} more.`;
    return h(
      `section.card.by-${kind}`,
      h("table", h("thead", head), h("tbody", ...sorted.slice(0, ROWS).map(line))),
      note && h("p.note", note),
    );
  }
}
