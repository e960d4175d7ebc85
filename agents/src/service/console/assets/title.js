// A session's title in the bar of its page, and the dialog that renames the session.

import * as api from "./api.js";
import { ask } from "./controls.js";
import { h, iconButton, setText } from "./dom.js";
import { oneLine } from "./format.js";
import { labelOf } from "./listed.js";

export class Title {
  element = h("h1.clip");
  button = iconButton("pencil", "Rename this session", () => this.#rename(), ".rename");
  /** The session as the service describes it, once it has. */
  session = {};
  #onRename;

  constructor(onRename) {
    this.#onRename = onRename;
  }

  get text() {
    return this.element.textContent;
  }

  get owner() {
    return this.session.user;
  }

  /** A session that had no title when it was opened goes by its first prompt. */
  update(firstPrompt = "") {
    setText(this.element, labelOf(this.session) || oneLine(firstPrompt) || "Session");
  }

  /** A session that has a name is shown by that, so it is the name that changes. */
  #rename() {
    const { id, name, title } = this.session;
    const key = name ? "name" : "title";
    const field = h("input", { "aria-label": name ? "Name" : "Title", maxlength: 200 });
    field.value = name ?? title ?? "";
    const note = name
      ? "Your other sessions send it messages by this name."
      : "With no title, it goes by its first prompt.";
    ask({
      title: "Rename this session",
      content: [field, h("p.note", note)],
      action: "Rename",
      act: async () => {
        this.session = await api.rename(id, { [key]: field.value.trim() });
        this.#onRename();
      },
    });
    field.select();
  }
}
