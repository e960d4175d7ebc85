// Shows a session's pending approvals and questions one at a time, in a place that streaming text
// does not move.

import * as api from "./api.js";
import { ApprovalCard } from "./approval.js";
import { announce, arrange, h, iconButton, keepingFocus, setText } from "./dom.js";
import { oneLine } from "./format.js";
import { QuestionCard } from "./question.js";

const lineage = (call) => (call ? [...lineage(call.parent), oneLine(call.tool)] : []);
const requestOf = (call) => call?.approval ?? call?.question;

export class Dock {
  #position = h("span.note");
  #pager = h(
    "div.pager",
    iconButton("left", "Previous request", () => this.#step(-1)),
    this.#position,
    iconButton("right", "Next request", () => this.#step(1)),
  );
  element = h("div.dock", { tabindex: -1 });
  #cards = new Map();
  #asking = [];
  #shown;
  #session;
  #title;
  #user;

  /** `title` is the session's `Title`, which knows its label and its owner. */
  constructor(session, title, user) {
    this.#session = session;
    this.#title = title;
    this.#user = user;
  }

  focus() {
    this.#cards.get(requestOf(this.#shown))?.element.focus();
  }

  update(asking) {
    this.#asking = asking;
    const pending = new Set(asking.map(requestOf));
    for (const request of this.#cards.keys())
      if (!pending.has(request)) this.#cards.delete(request);
    if (!asking.includes(this.#shown)) this.#shown = asking[0];
    this.element.hidden = !this.#shown;
    if (!this.#shown) return this.element.replaceChildren();
    setText(this.#position, `${asking.indexOf(this.#shown) + 1} of ${asking.length}`);
    const card = this.#cards.get(requestOf(this.#shown)) ?? this.#newCard(this.#shown);
    setText(card.element.querySelector(".session-title"), this.#title.text);
    arrange(this.element, asking.length > 1 ? [card.element, this.#pager] : [card.element]);
  }

  #step(by) {
    const asking = this.#asking;
    this.#shown = asking.at((asking.indexOf(this.#shown) + by) % asking.length);
    keepingFocus(() => this.update(asking));
  }

  #newCard(call) {
    const { approval, parent } = call;
    const card = new (approval ? ApprovalCard : QuestionCard)(requestOf(call), {
      origin: h("span", h("span.session-title"), ...lineage(parent).map((tool) => ` › ${tool}`)),
      owner: this.#title.owner,
      user: this.#user,
      send: (command) => api.command(this.#session, command),
    });
    this.#cards.set(requestOf(call), card);
    announce(card.element.ariaLabel);
    if (!approval) return card;
    // Events carry no preview. Without one, the card still has all the arguments.
    api.approvals({ session: this.#session }).then(
      ({ approvals }) => {
        const preview = approvals.find(({ call }) => call === approval.call)?.preview;
        if (preview) card.showPreview(preview);
      },
      () => {},
    );
    return card;
  }
}
