// Lists a session's schedules, each with a button that stops it.

import * as api from "./api.js";
import { arrange, h, iconButton, keepingFocus, setText, toast } from "./dom.js";
import { oneLine, until } from "./format.js";
import { icon } from "./icons.js";

class Row {
  #text = h("span.clip");
  #when = h("span.note.clip");

  constructor(stop) {
    const button = iconButton("stop", "Stop this schedule", stop, ".stop");
    this.element = h("li", icon("clock"), this.#text, this.#when, button);
  }

  show({ text, due, cron, zone = "UTC", unless_prompted }) {
    const notes = [until(due, api.now()), cron && `${cron} (${zone})`];
    if (unless_prompted) notes.push("unless you write");
    setText(this.#text, oneLine(text));
    setText(this.#when, notes.filter(Boolean).join(" · "));
    this.#text.title = oneLine(text, 1000);
    this.#when.title = new Date(due).toLocaleString();
  }
}

export class ScheduleList {
  element = h("ul.schedules", { tabindex: -1, "aria-label": "Schedules", hidden: "" });
  #schedules = [];
  #rows = new Map();
  /** The count of changes that the list reflects, or is being loaded for. */
  #changes = 0;
  #session;
  #onChange;

  constructor(session, onChange) {
    this.#session = session;
    this.#onChange = onChange;
  }

  /** The schedule that fires next, if there is one. */
  get next() {
    return this.#schedules[0];
  }

  /** Redraws the times, and loads the list again if the session has had more `changes`. */
  update(changes) {
    if (changes !== this.#changes) this.#load((this.#changes = changes));
    const row = (id) => this.#rows.get(id) ?? new Row(() => this.#stop(id));
    this.#rows = new Map(this.#schedules.map(({ id }) => [id, row(id)]));
    for (const schedule of this.#schedules) this.#rows.get(schedule.id).show(schedule);
    keepingFocus(() => {
      arrange(
        this.element,
        [...this.#rows.values()].map((row) => row.element),
      );
      this.element.hidden = !this.next;
    });
  }

  async #load(changes) {
    try {
      const schedules = await api.schedules(this.#session);
      if (changes !== this.#changes) return;
      this.#schedules = schedules;
      this.#onChange();
    } catch {
      // The next update tries again. The stream's banner reports a service that does not answer.
      this.#changes = undefined;
    }
  }

  #stop(id) {
    api
      .command(this.#session, { type: "unschedule", id })
      .catch((error) => toast(`Not stopped. ${error.message}`));
  }
}
