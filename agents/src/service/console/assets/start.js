// The page that starts a session. None is made until there is a prompt.

import * as api from "./api.js";
import { Composer } from "./composer.js";
import { h, header } from "./dom.js";

function choice({ name, description }, index) {
  const input = h("input", { type: "radio", name: "agent", value: name });
  input.checked = index === 0;
  return h("label.agent", input, h("strong.clip", name), h("span.note", description));
}

export class StartPage {
  #composer = new Composer("new", { send: (text) => this.#start(text) });
  /** A session whose first prompt was refused is used for the next try. */
  #made;

  constructor(agents) {
    const choices = h("fieldset.agents", h("legend.caption", "Agent"), ...agents.map(choice));
    choices.hidden = agents.length < 2;
    const lead = h("p", "You see each call as it runs, and can stop any of them at any time.");
    this.element = h(
      "div.page",
      header(h("h1", "New session")),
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
    if (!this.#made || this.#made.agent !== agent) this.#made = await api.create(agent);
    await api.command(this.#made.id, { type: "prompt", text });
    location.hash = `#/sessions/${this.#made.id}`;
  }
}
