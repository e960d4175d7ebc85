// The user's own sessions that need them and their latest ones, and the count of what waits.

import * as api from "./api.js";
import { arrange, arrowKeys, byId, h, keepingFocus, setText } from "./dom.js";
import { ago, until } from "./format.js";
import { labelOf, needsPerson, standing } from "./listed.js";

const NEEDY = 5;
const RECENT = 30;
const POLL = 5000;
/** Refreshes that are asked for within this many milliseconds become one. */
const DEBOUNCE = 250;

class Entry {
  #title = h("span.clip");
  #note = h("span.note.clip");

  constructor(id) {
    this.link = h("a.session", { href: `#/sessions/${id}` }, this.#title, this.#note);
    this.element = h("li", this.link);
  }

  show(session) {
    const { agent, updated, wakes, failure } = session;
    const { word, tone } = standing(session);
    const idle = wakes ? `wakes ${until(wakes, api.now())}` : ago(updated, api.now());
    setText(this.#title, labelOf(session) || "Empty session");
    setText(this.#note, `${agent} · ${tone === "plain" ? idle : word}`);
    this.link.dataset.tone = tone;
    this.link.title = failure?.reason ?? "";
  }
}

export class Sidebar {
  /** The sessions that need a person, with one beyond those that are shown if there are more. */
  #needy = [];
  #recent = [];
  #entries = new Map();
  #user;
  #timer;

  constructor(user) {
    this.#user = user.name;
    arrowKeys(byId("own-sessions"), "a.session");
    byId("more-needy").hash =
      `#/sessions${user.admin ? `?${new URLSearchParams({ user: user.name })}` : ""}`;
    setInterval(() => document.hidden || this.refresh(), POLL);
    document.addEventListener("visibilitychange", () => this.refresh());
    this.#load();
  }

  refresh() {
    this.#timer ??= setTimeout(() => this.#load(), DEBOUNCE);
  }

  forget(id) {
    this.#needy = this.#needy.filter((session) => session.id !== id);
    this.#recent = this.#recent.filter((session) => session.id !== id);
    this.#draw();
  }

  focus() {
    const find = (selector) => byId("own-sessions").querySelector(selector);
    (find("[aria-current]") ?? find("a.session") ?? byId("to-new")).focus();
  }

  markCurrent() {
    const [here] = (location.hash || "#/").split("?");
    for (const link of byId("sidebar").querySelectorAll(".place, .session")) {
      link.ariaCurrent = link.hash === here ? "page" : null;
    }
  }

  async #load() {
    this.#timer = undefined;
    if (byId("app").hidden) return;
    try {
      const [first, latest, inbox] = await Promise.all([
        api.sessions({ user: this.#user, limit: NEEDY + 1 }),
        api.sessions({ user: this.#user, limit: RECENT, order: "recent" }),
        api.approvals({ limit: RECENT }),
      ]);
      this.#needy = first.sessions.filter(needsPerson);
      this.#recent = latest.sessions;
      const count = inbox.approvals.length + inbox.questions.length;
      setText(byId("inbox-count"), `${count || ""}${inbox.next ? "+" : ""}`);
      this.#draw();
    } catch (error) {
      setText(byId("sessions-note"), error.message);
    }
  }

  #draw() {
    const needy = this.#needy.slice(0, NEEDY);
    const recent = this.#recent.filter(({ id }) => !needy.some((other) => other.id === id));
    const all = [...needy, ...recent];
    this.#entries = new Map(all.map(({ id }) => [id, this.#entries.get(id) ?? new Entry(id)]));
    for (const session of all) this.#entries.get(session.id).show(session);
    const elementOf = ({ id }) => this.#entries.get(id).element;
    keepingFocus(() => {
      arrange(byId("needy"), needy.map(elementOf));
      arrange(byId("sessions"), recent.map(elementOf));
      byId("needy").parentElement.hidden = !needy.length;
      byId("sessions").parentElement.hidden = needy.length > 0 && !recent.length;
      byId("more-needy").hidden = this.#needy.length <= NEEDY;
    });
    setText(byId("sessions-note"), all.length ? "" : "None yet.");
    this.markCurrent();
  }
}
