// The page that lists the user's pending approvals and questions, and the approvals that need the
// user's roles.

import * as api from "./api.js";
import { ApprovalCard } from "./approval.js";
import { arrange, button, empty, h, header, keepingFocus, setText } from "./dom.js";
import { labelOf } from "./listed.js";
import { QuestionCard } from "./question.js";

const PAGE = 25;
const POLL = 3000;

export class InboxPage {
  #list = h("div.column", { tabindex: -1 });
  #banner = h("p.banner", { role: "status" });
  #empty = empty(
    "shield",
    "Nothing waits for you",
    "Questions, and calls that need your approval, appear here, from all sessions.",
  );
  #more = button(".quiet", () => this.#load(++this.#pages), "Show more");
  element = h(
    "div.page",
    header(h("h1", "Approvals")),
    this.#banner,
    h("div.scroll.inbox", this.#list),
  );
  #cards = new Map();
  #pages = 1;
  #loads = 0;
  #user;
  #sidebar;
  #timer;

  constructor(user, sidebar) {
    this.#user = user;
    this.#sidebar = sidebar;
    this.#timer = setInterval(() => document.hidden || this.#load(), POLL);
    this.#load();
    document.title = "Approvals · haltable";
  }

  close() {
    clearInterval(this.#timer);
  }

  focus() {
    this.#list.focus();
  }

  focusApproval() {
    this.#list.querySelector(".approval")?.focus();
  }

  async #load() {
    const load = ++this.#loads;
    try {
      let all = [];
      let after;
      for (let page = 0; page < this.#pages && after !== null; page++) {
        const { approvals, questions, next } = await api.approvals({ limit: PAGE, after });
        const asked = questions.map((question) => ({ ...question, isQuestion: true }));
        all = [...all, ...approvals, ...asked];
        after = next ?? null;
      }
      setText(this.#banner, "");
      if (load === this.#loads) keepingFocus(() => this.#show(all, after !== null));
    } catch (error) {
      setText(this.#banner, `${error.message} Trying again…`);
    }
  }

  /** New cards go to the end, so that none slips under the pointer. */
  #show(approvals, hasMore) {
    const key = ({ call, number, question, arguments: values }) =>
      JSON.stringify([call, number, question, values]);
    const pending = new Map(approvals.map((approval) => [key(approval), approval]));
    for (const known of this.#cards.keys()) if (!pending.has(known)) this.#cards.delete(known);
    for (const [name, approval] of pending) {
      if (!this.#cards.has(name)) this.#cards.set(name, this.#card(approval, name));
    }
    const cards = [...this.#cards.values()].map((card) => card.element);
    arrange(this.#list, hasMore ? [...cards, this.#more] : cards.length ? cards : [this.#empty]);
  }

  #card(approval, name) {
    const { session, user: owner, agent, isQuestion } = approval;
    const isOwn = owner === this.#user.name;
    // An approver gets no title of another user's session. The end of its id tells it from others.
    const label = labelOf(approval) || `session …${session.slice(-6)}`;
    const link =
      isOwn || this.#user.admin ? h("a", { href: `#/sessions/${session}` }, label) : label;
    return new (isQuestion ? QuestionCard : ApprovalCard)(approval, {
      origin: h("span", isOwn ? `${agent} · ` : `${agent} for ${owner} · `, link),
      owner,
      user: this.#user,
      send: async (command) => {
        await api.command(session, command);
        this.#cards.delete(name);
        this.#load();
        this.#sidebar.refresh();
      },
    });
  }
}
