// The card for an agent's question. It takes a choice, a text or JSON as the answer.

import { button, h } from "./dom.js";
import { editable, parseExactly } from "./format.js";
import { icon } from "./icons.js";
import { exact } from "./values.js";

export class QuestionCard {
  #error = h("p.error-text", { role: "alert" });
  #isBusy = false;
  #call;
  #send;

  /** `origin` says whose question it is, and `send` commands its session. */
  constructor({ call, question, choices = [], schema }, { origin, send }) {
    this.#call = call;
    this.#send = send;
    const title = "The agent asks";
    const body = h(
      "div.approval-body",
      { tabindex: 0, role: "group", "aria-label": "The question" },
      exact("p.question", question),
    );
    if (schema) {
      const summary = h("summary", "The schema that the answer must match");
      body.append(h("details.schema", { open: "" }, summary, h("pre", editable(schema))));
    }
    const controls = choices.length
      ? choices.map((choice) => this.#choice(choice))
      : this.#field(Boolean(schema) && schema.type !== "string");
    const decline = () => this.#answer(() => ({ error: "The user has declined to answer." }));
    this.element = h(
      "section.approval",
      { tabindex: -1, "aria-label": title },
      h("header", icon("question"), h("h2.clip", title), h("span.note.clip", origin)),
      body,
      this.#error,
      h("div.actions", ...controls, button(".quiet.decline", decline, "Decline")),
    );
  }

  #choice(choice) {
    // The second click of a double click may land on the next question's card.
    const choose = (event) => event.detail < 2 && this.#answer(() => ({ data: choice }));
    return button(".choice", choose, exact("span", choice));
  }

  /** Returns a field for the answer, and the button that sends it. */
  #field(isJson) {
    const submit = () => {
      if (!field.value.trim()) return field.focus();
      this.#answer(() => ({ data: isJson ? parseExactly(field.value) : field.value }));
    };
    const onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || isJson) return;
      event.preventDefault();
      submit();
    };
    const label = isJson ? "Your answer, as JSON" : "Your answer";
    const attributes = { rows: isJson ? 3 : 1, placeholder: label, "aria-label": label, onkeydown };
    const field = h(isJson ? "textarea.answer.editor" : "textarea.answer", attributes);
    return [field, button(".primary.send-answer", submit, "Answer")];
  }

  /** Sends an answer. If it is accepted, the card stays busy until its container removes it. */
  async #answer(fields) {
    if (this.#isBusy) return;
    this.element.ariaBusy = this.#isBusy = true;
    try {
      await this.#send({ type: "result", call: this.#call, ...fields() });
    } catch (error) {
      const what = error instanceof SyntaxError ? "That is not JSON. " : "";
      this.#error.textContent = what + error.message;
      this.element.ariaBusy = this.#isBusy = false;
    }
  }
}
