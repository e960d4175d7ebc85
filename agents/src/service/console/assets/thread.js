// Shows one agent's part of the conversation. Only its latest rows and its open calls are in
// the page. A row is an item, or a fold of items.

import { CallView, FoldView } from "./call.js";
import { changes, undone } from "./changes.js";
import { arrange, button, h, iconButton, keepingFocus, setText } from "./dom.js";
import { Folder } from "./fold.js";
import { Markdown } from "./markdown.js";
import { isOver } from "./state.js";
import { pictures } from "./values.js";

const WINDOW = 200;

function prompt(item, actions) {
  const { text, images, steer } = item;
  const label = steer ? h("span.caption", "Steer") : h("span.unseen", "You:");
  const edit =
    !steer && iconButton("pencil", "Edit and run again", () => actions.edit(item), ".edit");
  return {
    element: h("div.prompt", label, h("p", text), pictures(images, "An image in the prompt"), edit),
  };
}

function text(item) {
  const markdown = new Markdown();
  return { element: markdown.element, update: () => markdown.show(item.text) };
}

function reasoning(item) {
  const body = h("p");
  const update = () => element.open && setText(body, item.text);
  const element = h("details.reasoning", { ontoggle: update }, h("summary", "Reasoning"), body);
  return { element, update };
}

function notice({ tone, title, text }) {
  return { element: h("p.notice", { "data-tone": tone }, h("strong", title), " ", text) };
}

const VIEWS = { prompt, text, reasoning, notice, changes, undone };

export class ThreadView {
  element = h("div.thread", { tabindex: -1 });
  #earlier = button(".quiet.earlier", () => this.#showEarlier(), "Show earlier");
  #views = new Map();
  #folder = new Folder();
  #rows = [];
  #start = 0;
  #size = WINDOW;
  #thread;
  #actions;

  /** `actions` has `stop(call)`, `edit(prompt)`, `diff(run)` and `undo(request)`. */
  constructor(thread, actions) {
    this.#thread = thread;
    this.#actions = actions;
  }

  /** Redraws the thread. If `slides`, old items leave the page, unless one has the focus. */
  update(slides = true) {
    const { items, kind } = this.#thread;
    const last = items.findLast((item) => item.kind === "call");
    const owner = last?.parent ?? last?.run;
    const isLive = owner && !isOver(owner);
    const rows = (this.#rows = kind === "fold" ? items : this.#folder.fold(items, isLive));
    const hasFocus = (item) => this.#views.get(item)?.element.contains(document.activeElement);
    // Folding takes rows away.
    this.#start = Math.min(this.#start, Math.max(0, rows.length - this.#size));
    while (slides && this.#start < rows.length - this.#size && !hasFocus(rows[this.#start])) {
      this.#start++;
    }
    const shown = rows.filter(
      (row, at) => at >= this.#start || (row.kind === "call" && !isOver(row)),
    );
    this.#views = new Map(shown.map((item) => [item, this.#views.get(item) ?? this.#view(item)]));
    const elements = [...this.#views.values()].map((view) => view.element);
    arrange(this.element, this.#start ? [this.#earlier, ...elements] : elements);
    for (const [item, view] of this.#views) {
      if (view.version !== item.version) view.update?.();
      view.version = item.version;
    }
  }

  /** Reveals the last call of a path, which starts with a call of this thread. */
  reveal(path) {
    const [call, ...below] = path;
    const holds = (row) => row === call || row.items?.includes(call);
    this.#extendTo(this.#rows.findIndex(holds));
    const row = this.#rows.find(holds);
    this.#views.get(row).reveal(row === call ? below : path);
  }

  #extendTo(index) {
    this.#start = Math.max(0, Math.min(this.#start, index));
    this.#size = Math.max(WINDOW, this.#rows.length - this.#start);
    this.update(false);
  }

  #showEarlier() {
    const first = this.#earlier.nextElementSibling;
    keepingFocus(() => this.#extendTo(this.#start - WINDOW));
    first.scrollIntoView({ block: "center" });
  }

  #view(item) {
    const viewOf = (thread) => new ThreadView(thread, this.#actions);
    if (item.kind === "fold") return new FoldView(item, viewOf);
    if (item.kind === "call") return new CallView(item, this.#actions.stop, viewOf);
    return VIEWS[item.kind](item, this.#actions);
  }
}
