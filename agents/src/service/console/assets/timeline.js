// One run's tree of agents and calls, as bars on a time axis.

import { now } from "./api.js";
import { Badge, badgeOf, outcome, stopButton } from "./call.js";
import { arrange, arrowKeys, empty, h, iconButton, isAtEnd, setText } from "./dom.js";
import { Folder } from "./fold.js";
import { counted, describe, duration, oneLine, summary } from "./format.js";
import { isOver, stateOf } from "./state.js";

/** How many of the latest rows are shown. Older calls are shown only while they are open. */
const ROWS = 150;
const TICKS = 4;
const STEPS = [0.25, 0.5, 1, 2, 3, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800].map(
  (s) => s * 1000,
);

/** The axis ends on a round time, so it stands still while the bars grow. */
function stepFor(length) {
  const hour = 3_600_000;
  return STEPS.find((step) => step * TICKS >= length) ?? Math.ceil(length / TICKS / hour) * hour;
}

const depthOf = (call) => (call.parent ? depthOf(call.parent) + 1 : 0);

/** The row of one call, of a fold of calls, or of the run itself. */
class Row {
  #badge = new Badge();
  #name = h("span.tool.clip");
  #summary = h("span.summary.clip");
  #outcome = h("span.outcome");
  #wait = h("span.bar.wait");
  #work = h("span.bar");
  #span;
  #stop;
  #summarised;

  constructor(span, { stop, reveal, agent }) {
    this.#span = span;
    const name = span.kind ? (span.tool ?? "") : agent();
    setText(this.#name, oneLine(name));
    this.#stop = stopButton({ tool: span.kind ? name : "the run" }, () => stop(span));
    const onclick = () => reveal(span.items?.[0] ?? (span.kind ? span : span.calls[0]));
    const line = h(
      "button.call-line",
      { onclick },
      this.#badge.element,
      this.#name,
      this.#summary,
      this.#outcome,
    );
    const track = h("div.track", this.#wait, this.#work);
    this.element = h("li.row", { tabindex: -1 }, h("div.call-head", line, this.#stop), track);
    this.element.style.setProperty("--depth", span.kind ? depthOf(span.items?.[0] ?? span) + 1 : 0);
  }

  /** `place` puts a bar between two times. */
  update(place, time) {
    const span = this.#span;
    const state = stateOf(span);
    const end = span.ended ?? time;
    Object.assign(this.element.dataset, { state, tone: describe(badgeOf(span)).tone });
    this.element.classList.toggle("background", Boolean(span.background));
    this.#badge.show(badgeOf(span));
    if (span.items) {
      setText(this.#name, span.title);
      setText(this.#summary, span.tools);
    }
    if (this.#summarised !== span.arguments) setText(this.#summary, summary(span.arguments));
    this.#summarised = span.arguments;
    const isTimed = state === "running" || state === "completed";
    setText(this.#outcome, isTimed ? duration(end - span.started) : outcome(span));
    this.#stop.hidden = isOver(span);
    this.#wait.hidden = !span.wasAsked;
    this.#work.hidden = span.started === undefined && !isOver(span);
    place(this.#wait, span.seen ?? end, span.started ?? end);
    place(this.#work, span.started ?? end, end);
  }
}

export class Timeline {
  #position = h("span.note");
  #previous = iconButton("left", "Previous run", () => this.#step(-1));
  #next = iconButton("right", "Next run", () => this.#step(1));
  #pager = h("div.pager", this.#previous, this.#position, this.#next);
  #ticks = Array.from({ length: TICKS + 1 }, () => h("span"));
  #list = h("ul.rows");
  #omitted = h("p.note");
  #chart = h(
    "div.chart.scroll",
    h("div.axis", { "aria-hidden": true }, ...this.#ticks),
    this.#list,
    this.#omitted,
  );
  #empty = empty(
    "bars",
    "Nothing has run yet",
    "Agents and their calls appear here as they work. Each can be stopped by itself.",
  );
  element = h(
    "section.timeline",
    { tabindex: -1, "aria-label": "Timeline" },
    h("header", h("h2", "Timeline"), this.#pager),
    this.#chart,
    this.#empty,
  );
  #rows = new Map();
  #folder = new Folder();
  /** The index of the run that the user has paged to. Without one, the latest run is shown. */
  #chosen;
  #wasLive = false;
  #session;
  #actions;

  constructor(session, actions) {
    this.#session = session;
    this.#actions = actions;
    arrowKeys(this.#list, ".call-line");
  }

  focus() {
    (this.#list.querySelector(".call-line") ?? this.element).focus();
  }

  update() {
    const { runs, open } = this.#session;
    const index = this.#chosen ?? runs.length - 1;
    const run = runs[index];
    this.#empty.hidden = Boolean(run);
    this.#chart.hidden = this.#pager.hidden = !run;
    if (!run) return;
    setText(this.#position, `Run ${index + 1} of ${runs.length}`);
    this.#previous.ariaDisabled = index === 0;
    this.#next.ariaDisabled = index === runs.length - 1;

    const follows =
      this.#wasLive && isAtEnd(this.#chart) && !this.#list.matches(":hover, :focus-within");
    this.#wasLive = !isOver(run);

    // Other runs' open calls are shown too, so that they can always be stopped.
    const others = [...open].filter((call) => !call.parent && !run.calls.includes(call));
    const rowsBelow = (span) => this.#folder.fold(span.calls, !isOver(span)).flatMap(withRowsBelow);
    const withRowsBelow = (span) => [span, ...rowsBelow(span)];
    const all = [...rowsBelow(run), ...others.flatMap(withRowsBelow)];
    const hasFocus = (call) => this.#rows.get(call)?.element.contains(document.activeElement);
    const calls = all.filter(
      (call, at) => at >= all.length - ROWS || !isOver(call) || hasFocus(call),
    );
    const omitted = all.length - calls.length;
    setText(this.#omitted, omitted ? `Not shown: ${counted(omitted, "earlier row")}.` : "");

    const time = now();
    const end = [run, ...run.calls].reduce((end, span) => Math.max(end, span.ended ?? time), 0);
    const step = stepFor(end - run.started);
    this.#ticks.forEach((tick, at) =>
      setText(tick, at ? duration(at * step).replace(/ 00.$/, "") : "0"),
    );
    const share = (time) =>
      Math.min(100, Math.max(0, (100 * (time - run.started)) / (step * TICKS)));
    const place = (bar, from, to) => {
      bar.style.left = `${share(from)}%`;
      bar.style.width = `${share(to) - share(from)}%`;
    };
    const row = (span) => [span, this.#rows.get(span) ?? new Row(span, this.#actions)];
    this.#rows = new Map([run, ...calls].map(row));
    arrange(
      this.#list,
      [...this.#rows.values()].map((row) => row.element),
    );
    for (const row of this.#rows.values()) row.update(place, time);
    if (follows) this.#chart.scrollTop = this.#chart.scrollHeight;
  }

  #step(by) {
    const last = this.#session.runs.length - 1;
    const index = Math.max(0, (this.#chosen ?? last) + by);
    this.#chosen = index < last ? index : undefined;
    this.update();
  }
}
