// The page that lists and filters sessions: the user's own or, for an admin, everybody's.

import * as api from "./api.js";
import { Picker, ask, choices, segments } from "./controls.js";
import {
  announce,
  arrange,
  arrowKeys,
  button,
  empty,
  h,
  header,
  iconButton,
  keepingFocus,
  setText,
  toast,
} from "./dom.js";
import { ago, counted, oneLine, until } from "./format.js";
import { icon } from "./icons.js";
import { hasWork, labelOf, standing } from "./listed.js";

const PAGE = 50;
const POLL = 5000;
/** The search waits for a pause of this many milliseconds in the typing. */
const DEBOUNCE = 200;
const STATUSES = [
  ["", "All"],
  ["waiting", "Waiting"],
  ["failed", "Failed"],
  ["running", "Running"],
  ["background", "Background"],
];

class Row {
  #badge = h("span.badge");
  #title = h("span.title.clip");
  #detail = h("span.note.detail.clip");
  #state = h("span.state.clip");
  #agent = h("span.note.agent-name.clip");
  #user = h("span.note.user-name.clip");
  #time = h("span.note.time");
  #stop;
  #icon;

  constructor(id, stop) {
    const about = h("span.about", this.#title, this.#detail);
    const cells = [this.#badge, about, this.#state, this.#agent, this.#user, this.#time];
    this.#stop = iconButton("stop", "Stop its run and its background calls", stop, ".stop");
    this.element = h(
      "li",
      { tabindex: -1 },
      h("a", { href: `#/sessions/${id}` }, ...cells),
      this.#stop,
    );
  }

  show(session) {
    const { status, failure, background_calls: calls, wakes, updated } = session;
    const { word, tone, icon: name } = standing(session);
    if (name !== this.#icon) this.#badge.replaceChildren(icon((this.#icon = name)));
    this.element.dataset.tone = tone;
    const details = [
      // With nothing else to say, the state itself tells of the background calls.
      calls > 0 && (failure || status !== "idle") && counted(calls, "background call"),
      // A model's error starts with its server's address, which would leave no room for the cause.
      failure && oneLine(failure.reason, 300).replace(/^https?:\S+ answered /, ""),
    ];
    setText(this.#title, labelOf(session) || "Empty session");
    setText(this.#detail, details.filter(Boolean).join(" · "));
    this.#detail.title = failure?.reason ?? "";
    setText(this.#state, tone === "plain" && wakes ? `Wakes ${until(wakes, api.now())}` : word);
    setText(this.#agent, session.agent);
    setText(this.#user, session.user);
    setText(this.#time, ago(updated, api.now()));
    this.#time.title = new Date(updated).toLocaleString();
    this.#stop.hidden = !hasWork(session);
  }
}

export class ListPage {
  #filter;
  #search = h("input", {
    type: "search",
    placeholder: "Search titles and names",
    "aria-label": "Search",
    maxlength: 200,
  });
  #banner = h("p.banner", { role: "status" });
  #list = h("ul.listed", { tabindex: -1, "aria-label": "Sessions" });
  #empty = empty("search", "No such sessions", "Nothing matches the search and the filters.");
  #none = empty("list", "No sessions yet", "They appear here, first those that need a person.");
  #more = button(".quiet.more", () => this.#showMore(), "Show more");
  #results = h("div.wide", this.#list);
  #rows = new Map();
  /** How many sessions to show. */
  #wanted = PAGE;
  /** The number of the latest load. An earlier one gives up. */
  #loads = 0;
  #isLoading = false;
  /** Whether the latest search has gone through very many sessions, which no poll should repeat. */
  #isCostly = false;
  #user;
  #users;
  #sidebar;
  #timer;
  #delay;

  constructor(user, agents, sidebar) {
    this.#user = user;
    this.#sidebar = sidebar;
    const { status = "", agent, user: owner, text = "" } = choices.read();
    this.#filter = { status, agent, user: owner, text };

    const agentPicker = new Picker("Agent", "All agents", agent, (agent) =>
      this.#choose({ agent }),
    );
    agentPicker.add(agents.map(({ name }) => name));
    this.#users = new Picker("User", "All users", owner, (user) => this.#choose({ user }));
    this.#search.value = text;
    this.#search.oninput = () => {
      clearTimeout(this.#delay);
      this.#delay = setTimeout(() => this.#choose({ text: this.#search.value.trim() }), DEBOUNCE);
    };
    this.#search.onkeydown = (event) => {
      if (event.key === "Escape") this.#list.focus();
      else if (event.key === "ArrowDown") this.#list.querySelector("a")?.focus();
      else return;
      event.preventDefault();
    };
    const filters = h(
      "div.wide.filters",
      h("label.search", icon("search"), this.#search),
      segments("div.segments", "Status", STATUSES, status, (status) => this.#choose({ status })),
      agents.length > 1 && agentPicker.element,
      user.admin && this.#users.element,
    );
    const stopAll = button(".stop-all", () => this.#confirmStopAll(), icon("stop"), "Stop all…");
    this.element = h(
      `div.page${user.admin ? ".of-all-users" : ""}`,
      header(h("h1", "Sessions"), h("span.spacer"), stopAll),
      this.#banner,
      filters,
      h("div.scroll", this.#results),
    );
    arrowKeys(this.#list, "a");
    document.title = "Sessions · haltable";

    this.#timer = setInterval(() => this.#load(true), POLL);
    this.#load();
    // The service has no list of its users. Those who have been active are in the overview.
    const addUsers = ({ users }) => this.#users.add(users.map(({ name }) => name));
    if (user.admin) api.overview({ hours: 30 * 24 }).then(addUsers, () => {});
  }

  close() {
    clearInterval(this.#timer);
    clearTimeout(this.#delay);
    this.#loads++;
  }

  focus() {
    this.#search.focus();
  }

  #showMore() {
    this.#wanted += PAGE;
    this.#load();
  }

  #choose(change) {
    choices.write(Object.assign(this.#filter, change));
    this.#wanted = PAGE;
    this.#results.parentElement.scrollTop = 0;
    this.#load();
  }

  async #load(isPoll = false) {
    if (isPoll && (document.hidden || this.#isLoading || this.#isCostly)) return;
    const load = ++this.#loads;
    this.#isCostly = false;
    this.#isLoading = true;
    try {
      const found = new Map();
      let after;
      while (after !== null && found.size < this.#wanted) {
        const limit = Math.min(200, this.#wanted - found.size);
        const { sessions, next } = await api.sessions({ ...this.#filter, limit, after });
        if (load !== this.#loads) return;
        for (const session of sessions) found.set(session.id, session);
        after = next;
        this.#isCostly ||= next !== null && sessions.length < limit;
        if (this.#isCostly) setText(this.#banner, "Searching older sessions…");
      }
      setText(this.#banner, "");
      keepingFocus(() => this.#show([...found.values()], after !== null, isPoll));
    } catch (error) {
      if (load !== this.#loads) return;
      this.#isCostly = false;
      setText(this.#banner, `${error.message} Trying again…`);
    }
    this.#isLoading = false;
  }

  #show(sessions, hasMore, isPoll) {
    const row = (id) => this.#rows.get(id) ?? new Row(id, () => this.#stop(id));
    // A row must not slip away under a pointer that is about to stop it.
    if (isPoll && this.#list.querySelector(".stop:hover")) return;
    this.#rows = new Map(sessions.map(({ id }) => [id, row(id)]));
    for (const session of sessions) this.#rows.get(session.id).show(session);
    this.#users.add(sessions.map(({ user }) => user));
    arrange(
      this.#list,
      [...this.#rows.values()].map(({ element }) => element),
    );
    const nothing = Object.values(this.#filter).some(Boolean) ? this.#empty : this.#none;
    arrange(this.#results, [
      sessions.length ? this.#list : nothing,
      ...(hasMore ? [this.#more] : []),
    ]);
  }

  async #stop(id) {
    await api.stop(id).catch((error) => toast(`Not stopped. ${error.message}`));
    this.#afterStop();
  }

  #confirmStopAll() {
    const { user, agent, status, text } = this.#filter;
    const whose = !this.#user.admin
      ? "all your sessions"
      : user
        ? `all sessions of ${user}`
        : "the sessions of all users";
    const which = agent ? ` with the agent ${agent}` : "";
    ask({
      title: "Stop all work?",
      content: [
        h("p", `This stops the runs, queued prompts and background calls in ${whose}${which}.`),
        (status || text) && h("p", "The search and the status filter do not narrow it."),
      ],
      action: "Stop all",
      isDangerous: true,
      act: async () => {
        const body = { user: user || undefined, agent: agent || undefined };
        const { stopped, not_stopped: left } = await api.stopAll(body);
        this.#afterStop();
        if (left.length)
          throw new Error(`${counted(left.length, "session")} not stopped: ${left[0].message}`);
        announce(`Stopped ${counted(stopped, "session")}.`);
      },
    });
  }

  /** Work takes a moment to end after it has been told to. */
  #afterStop() {
    this.#sidebar.refresh();
    clearTimeout(this.#delay);
    this.#delay = setTimeout(() => this.#load(), DEBOUNCE);
  }
}
