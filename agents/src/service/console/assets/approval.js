// The card for a call that needs approval. It shows the call in full, to approve, edit or deny.

import { button, h, keepingFocus } from "./dom.js";
import { editable, oneLine, parseExactly } from "./format.js";
import { icon } from "./icons.js";
import { argumentList, diff, exact } from "./values.js";

export class ApprovalCard {
  #body = h("div.approval-body", {
    tabindex: 0,
    role: "group",
    "aria-label": "What the call would do",
  });
  #error = h("p.error-text", { role: "alert" });
  #actions = h("div.actions");
  #isBusy = false;
  #editor;
  #approval;
  #owner;
  #isOwn;
  #mayApprove;
  #send;
  #preview;

  /** `origin` names the call's session, `owner` its user, and `send` commands it. `user` is the viewer. */
  constructor(approval, { origin, owner, user, send }) {
    this.#approval = approval;
    this.#send = send;
    this.#owner = owner;
    this.#isOwn = owner === user.name;
    // Only its session's owner can approve a call that needs no role.
    const { roles } = approval;
    this.#mayApprove = roles.length
      ? roles.every((role) => user.roles.includes(role))
      : this.#isOwn;
    const { tool, question, preview, background } = approval;
    const where = background ? " in the background" : "";
    const title = `${oneLine(tool)} ${question ? "asks" : "needs approval"}${where}`;
    const onkeydown = (event) => event.key === "Escape" && this.#change(() => this.#showChoices());
    this.element = h(
      "section.approval",
      { tabindex: -1, "aria-label": title, onkeydown },
      h("header", icon("shield"), h("h2.clip", title), h("span.note.origin.clip", origin)),
      this.#body,
      this.#error,
      this.#actions,
    );
    this.#preview = preview;
    this.#showChoices();
  }

  showPreview(preview) {
    this.#preview = preview;
    if (!this.#editor) keepingFocus(() => this.#showCall());
  }

  #showCall() {
    const { question, arguments: values } = this.#approval;
    this.#body.replaceChildren(argumentList(values, Boolean(this.#preview)));
    if (question) this.#body.prepend(exact("p.question", question));
    if (this.#preview) this.#body.append(diff(this.#preview));
  }

  #change(step) {
    if (this.#isBusy) return;
    this.#error.replaceChildren();
    keepingFocus(step);
  }

  #showChoices() {
    this.#editor = undefined;
    this.#showCall();
    const { roles, question, always } = this.#approval;
    const deny = button(".deny", () => this.#change(() => this.#askForReason()), "Deny…");
    if (!this.#mayApprove) {
      const who = roles.length ? `someone with the role ${roles.join(" and ")}` : this.#owner;
      const note = h("span.note", `It waits for ${who}.`);
      return this.#actions.replaceChildren(...(this.#isOwn ? [deny] : []), note);
    }
    this.#actions.replaceChildren(
      this.#approveButton("Approve", () => ({})),
      deny,
    );
    // A call that asks a question is already running with its arguments.
    if (question) return;
    // What is remembered holds for the whole session, so only its owner can choose that.
    if (always && this.#isOwn) {
      deny.before(button(".always", () => this.#change(() => this.#offerAlways()), "Always…"));
    }
    deny.before(button(".edit", () => this.#change(() => this.#edit()), "Edit…"));
  }

  #offerAlways() {
    const back = this.#backButton();
    this.#actions.replaceChildren(
      h(
        "p.allowed",
        "For the rest of this session, allow ",
        exact("code", this.#approval.always),
        ". Rules that ask or deny still hold.",
      ),
      this.#approveButton("Always allow", () => ({ always: true })),
      back,
    );
    back.focus();
  }

  #approveButton(label, fields) {
    // The second click of a double click may land on the next call's card.
    const approve = (event) => event.detail < 2 && this.#answer("approve", fields);
    return button(".primary.approve", approve, icon("check"), label);
  }

  #backButton() {
    return button(".quiet", () => this.#change(() => this.#showChoices()), "Back");
  }

  #edit() {
    const json = editable(this.#approval.arguments);
    const rows = Math.min(10, json.split("\n").length + 1);
    const editor = h(
      "textarea.editor",
      { rows, spellcheck: false, "aria-label": "Arguments, as JSON" },
      json,
    );
    this.#body.replaceChildren((this.#editor = editor));
    const approve = this.#approveButton("Approve as edited", () => ({
      arguments: parseExactly(editor.value),
    }));
    this.#actions.replaceChildren(approve, this.#backButton());
    editor.focus();
  }

  #askForReason() {
    const deny = () => this.#answer("deny", () => ({ message: why.value.trim() || undefined }));
    const label = "Tell the model why (optional)";
    const onkeydown = (event) =>
      event.key === "Enter" && !event.isComposing && !event.repeat && deny();
    const why = h("input", { placeholder: label, "aria-label": label, onkeydown });
    this.#actions.replaceChildren(why, button(".danger", deny, "Deny"), this.#backButton());
    why.focus();
  }

  /** Sends an answer. If it is accepted, the card stays busy until its container removes it. */
  async #answer(type, fields) {
    if (this.#isBusy) return;
    this.element.ariaBusy = this.#isBusy = true;
    try {
      await this.#send({ type, call: this.#approval.call, ...fields() });
    } catch (error) {
      const what = error instanceof SyntaxError ? "That is not JSON. " : "";
      this.#error.textContent = what + error.message;
      this.element.ariaBusy = this.#isBusy = false;
    }
  }
}
