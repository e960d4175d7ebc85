// The card for an agent's question. It takes a choice, a text, a form or JSON as the answer.

import { button, h } from "./dom.js";
import { formFor } from "./form.js";
import { editable, parseExactly } from "./format.js";
import { icon } from "./icons.js";
import { exact } from "./values.js";

export class QuestionCard {
  #error = h("p.error-text", { role: "alert" });
  #isBusy = false;
  #call;
  #number;
  #send;

  /** `origin` names the call's session, `owner` its user, and `send` commands it. `user` is the viewer. */
  constructor({ call, number, question, choices = [], schema }, { origin, owner, user, send }) {
    this.#call = call;
    this.#number = number;
    this.#send = send;
    const title = "The agent asks";
    const body = h(
      "div.approval-body",
      { tabindex: 0, role: "group", "aria-label": "The question" },
      exact("p.question", question),
    );
    const form = formFor(schema);
    if (form) {
      body.append(form.element);
    } else if (schema) {
      const summary = h("summary", "The schema that the answer must match");
      body.append(h("details.schema", { open: "" }, summary, h("pre", editable(schema))));
    }
    const controls = form ? [this.#sendButton(form)] : this.#controls(choices, schema);
    const decline = () => this.#answer(() => ({ error: "The user has declined to answer." }));
    this.element = h(
      "section.approval",
      { tabindex: -1, "aria-label": title },
      h("header", icon("question"), h("h2.clip", title), h("span.note.origin.clip", origin)),
      body,
      this.#error,
      owner === user.name
        ? h("div.actions", ...controls, button(".quiet.decline", decline, "Decline"))
        : h("div.actions", h("span.note", `It waits for ${owner}.`)),
    );
  }

  #controls(choices, schema) {
    if (choices.length) return choices.map((choice) => this.#choice(choice));
    return this.#field(Boolean(schema) && schema.type !== "string");
  }

  #sendButton(form) {
    const submit = () => this.#answer(() => ({ data: form.read() }));
    return button(".primary.send-answer", submit, "Answer");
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
      await this.#send({ type: "result", call: this.#call, number: this.#number, ...fields() });
    } catch (error) {
      const what = error instanceof SyntaxError ? "That is not JSON. " : "";
      this.#error.textContent = what + error.message;
      this.element.ariaBusy = this.#isBusy = false;
    }
  }
}
