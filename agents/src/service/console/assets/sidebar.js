// The list of sessions, and the count of approvals and questions that wait.

import * as api from "./api.js";
import { arrange, arrowKeys, byId, h, keepingFocus, setText, toast } from "./dom.js";
import { ago, describe, oneLine, until } from "./format.js";

const PAGE = 30;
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

  show({ name, title, agent, status, updated, wakes }) {
    const { word, tone } = describe(status);
    const idle = wakes ? `wakes ${until(wakes, api.now())}` : ago(updated, api.now());
    // The list does not say whether a session waits for an approval or for an answer.
    const note = { idle, waiting: "Waiting" }[status] ?? word;
    setText(this.#title, oneLine(name ?? title ?? "") || "Empty session");
    setText(this.#note, `${agent} · ${note}`);
    this.link.dataset.tone = tone;
  }
}

export class Sidebar {
  #sessions = [];
  #entries = new Map();
  /** The cursor after the last page that was loaded. */
  #next = null;
  /** Whether more than the first page has been loaded. */
  #isPaged = false;
  #timer;

  constructor() {
    byId("more-sessions").onclick = () => this.#loadOlder().catch((error) => toast(error.message));
    arrowKeys(byId("sessions"), "a");
    setInterval(() => document.hidden || this.refresh(), POLL);
    document.addEventListener("visibilitychange", () => this.refresh());
    this.#load();
  }

  refresh() {
    this.#timer ??= setTimeout(() => this.#load(), DEBOUNCE);
  }

  forget(id) {
    this.#sessions = this.#sessions.filter((session) => session.id !== id);
    this.#draw();
  }

  focus() {
    const list = byId("sessions");
    (list.querySelector("[aria-current]") ?? list.querySelector("a") ?? byId("to-new")).focus();
  }

  markCurrent() {
    for (const link of byId("sidebar").querySelectorAll("a")) {
      link.ariaCurrent = link.hash === (location.hash || "#/") ? "page" : null;
    }
  }

  async #load() {
    this.#timer = undefined;
    if (byId("app").hidden) return;
    try {
      const [{ sessions, next }, inbox] = await Promise.all([
        api.sessions({ limit: PAGE }),
        api.approvals({ limit: PAGE }),
      ]);
      // Older pages stay as they were read.
      const isOlder = ({ id, updated }) =>
        updated <= sessions.at(-1).updated && !sessions.some((other) => other.id === id);
      this.#isPaged &&= Boolean(next);
      this.#sessions = [...sessions, ...(this.#isPaged ? this.#sessions.filter(isOlder) : [])];
      if (!this.#isPaged) this.#next = next;
      const count = inbox.approvals.length + inbox.questions.length;
      setText(byId("inbox-count"), `${count || ""}${inbox.next ? "+" : ""}`);
      this.#draw();
    } catch (error) {
      setText(byId("sessions-note"), error.message);
    }
  }

  async #loadOlder() {
    const { sessions, next } = await api.sessions({ limit: PAGE, after: this.#next });
    const older = sessions.filter(({ id }) => !this.#entries.has(id));
    this.#sessions.push(...older);
    this.#next = next;
    this.#isPaged = true;
    this.#draw();
    this.#entries.get(older[0]?.id)?.link.focus();
  }

  #draw() {
    this.#entries = new Map(
      this.#sessions.map(({ id }) => [id, this.#entries.get(id) ?? new Entry(id)]),
    );
    for (const session of this.#sessions) this.#entries.get(session.id).show(session);
    keepingFocus(() => {
      arrange(
        byId("sessions"),
        [...this.#entries.values()].map((entry) => entry.element),
      );
      byId("more-sessions").hidden = !this.#next;
    });
    setText(byId("sessions-note"), this.#sessions.length ? "" : "None yet.");
    this.markCurrent();
  }
}
