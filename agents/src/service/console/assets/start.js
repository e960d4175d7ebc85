// The page that starts a session. The session is created only when a prompt is sent.

import * as api from "./api.js";
import { Composer } from "./composer.js";
import { h, header } from "./dom.js";
import { loginReminder } from "./logins.js";

function choice({ name, description }, index) {
  const input = h("input", { type: "radio", name: "agent", value: name });
  input.checked = index === 0;
  return h("label.agent", input, h("strong.clip", name), h("span.note", description));
}

export class StartPage {
  #composer = new Composer("new", { send: (text) => this.#start(text) });
  /** The session that was created. If its first prompt is refused, the next attempt reuses it. */
  #created;

  constructor(agents) {
    const choices = h("fieldset.agents", h("legend.caption", "Agent"), ...agents.map(choice));
    choices.hidden = agents.length < 2;
    const lead = h("p", "You see each call as it runs, and can stop any of them at any time.");
    this.element = h(
      "div.page",
      header(h("h1", "New session")),
      loginReminder(),
      h(
        "div.scroll.start",
        h("div.column", h("h2", "What should be done?"), lead, choices, this.#composer.element),
      ),
    );
    document.title = "haltable";
  }

  focus() {
    this.#composer.focus();
  }

  async #start(text) {
    const agent = this.element.querySelector(":checked")?.value;
    if (!this.#created || this.#created.agent !== agent) this.#created = await api.create(agent);
    await api.command(this.#created.id, { type: "prompt", text });
    location.hash = `#/sessions/${this.#created.id}`;
  }
}
