// What a session has used. A run's figures include its sub-agents'.

import { h, setText } from "./dom.js";
import { amount, cost } from "./format.js";

export class Usage {
  #figures = h("dl");
  #note = h("span.note");
  element = h(
    "section.usage",
    { "aria-label": "Usage" },
    h("header", h("h2", "Usage"), this.#note),
    this.#figures,
  );
  #shown;

  update({ runs, calls }) {
    const key = JSON.stringify([runs.length, calls.size, runs.at(-1)?.usage]);
    if (key === this.#shown) return;
    this.#shown = key;
    const sum = (name) => runs.reduce((sum, { usage }) => sum + (usage?.[name] ?? 0), 0);
    const part = (name, word) => sum(name) > 0 && `${amount(sum(name))} ${word}`;
    const figure = (name, value, note) =>
      h("div", h("dt", name), h("dd", value), note && h("dd.note", note));
    this.#figures.replaceChildren(
      figure("Tokens in", amount(sum("input_tokens")), part("cached_tokens", "cached")),
      figure("Tokens out", amount(sum("output_tokens")), part("reasoning_tokens", "reasoning")),
      figure("Calls", amount(calls.size)),
    );
    if (sum("cost")) this.#figures.append(figure("Cost", cost(sum("cost"))));
    setText(this.#note, sum("incomplete") ? "Some requests went uncounted" : "");
  }
}
