// A call in the conversation, and the parts that it shares with its row in the timeline.

import { arrange, h, iconButton, isAtEnd, labelled, setText } from "./dom.js";
import { describe, duration, oneLine, summary } from "./format.js";
import { icon } from "./icons.js";
import { isOver, stateOf } from "./state.js";
import { argumentList, pictures } from "./values.js";

/** An icon that shows the state of a call or a run. */
export class Badge {
  element = h("span.badge", { role: "img" });
  #state;

  show(state) {
    if (state === this.#state) return;
    this.#state = state;
    const { word, tone, icon: name } = describe(state);
    labelled(this.element, word).dataset.tone = tone;
    this.element.replaceChildren(icon(name));
  }
}

/** A command that has exited with an error has given its result, but gets no tick. */
export const badgeOf = (span) =>
  span.metadata?.exit_code && span.status === "ok" ? "error" : stateOf(span);

export function stopButton(call, stop) {
  return iconButton("stop", `Stop ${oneLine(call.tool)}`, () => stop(call), ".stop");
}

/** Returns the duration or exit code of a call that succeeded, or else the call's state. */
export function outcome(call) {
  const state = stateOf(call);
  const code = call.metadata?.exit_code;
  if (state !== "ok") return describe(state).word;
  return code ? `Exit code ${code}` : duration(call.ended - (call.started ?? call.seen));
}

/** Removes terminal escape sequences, which would only be noise here. */
const stripEscapes = (text) => text.replace(/\x1b\[[\d;?]*[A-Za-z]/g, "");

function latest({ progress, live }) {
  if (!progress)
    return oneLine(
      stripEscapes(live.slice(-400))
        .trimEnd()
        .split(/[\r\n]/)
        .at(-1),
    );
  const percent = progress.percent === undefined ? "" : `${progress.percent}%`;
  return oneLine([progress.phase, progress.message, percent].filter(Boolean).join(" · "));
}

/** Shows a call as one line that can be unfolded. Its details are built only once shown. */
export class CallView {
  #badge = new Badge();
  #summary = h("span.summary.clip");
  #tag = h("span.tag", "background");
  #outcome = h("span.outcome");
  #latest = h("p.latest.clip");
  #arguments = h("div");
  #answer = h("p.note");
  #output = h("pre.output", { tabindex: 0, role: "group", "aria-label": "Output" });
  #pictures = h("div");
  #body = h("div.call-body", this.#arguments, this.#answer, this.#output, this.#pictures);
  #call;
  #newThread;
  #toggle;
  #stop;
  #thread;
  #isOpen;
  #summarised;
  #listed;

  constructor(call, stop, newThread) {
    this.#call = call;
    this.#newThread = newThread;
    this.#stop = stopButton(call, stop);
    this.#toggle = h(
      "button.call-line",
      { onclick: () => this.unfold(!this.#isOpen) },
      this.#badge.element,
      h("span.tool.clip", oneLine(call.tool)),
      this.#summary,
      this.#tag,
      this.#outcome,
    );
    const head = h("div.call-head", this.#toggle, this.#stop);
    this.element = h("div.call", { tabindex: -1 }, head, this.#latest, this.#body);
  }

  unfold(isOpen) {
    if (isOpen && !this.element.closest(".fold")) this.#call.isPinned = true;
    this.#isOpen = isOpen;
    this.update();
  }

  /** Unfolds each call along `path`, which leads down from this call, and shows the last. */
  reveal(path) {
    this.unfold(true);
    if (path.length) return this.#thread.reveal(path);
    this.#toggle.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "nearest" });
  }

  update() {
    const call = this.#call;
    // A running sub-agent, or a result with an image, is unfolded unless the user has folded it.
    if ((call.thread && !isOver(call)) || call.images?.length) this.#isOpen ??= true;
    this.element.dataset.state = stateOf(call);
    this.#badge.show(badgeOf(call));
    if (this.#summarised !== call.arguments) setText(this.#summary, summary(call.arguments));
    this.#summarised = call.arguments;
    setText(this.#outcome, outcome(call));
    setText(this.#latest, this.#isOpen && !call.progress ? "" : latest(call));
    this.#tag.hidden = !call.background;
    this.#stop.hidden = isOver(call);
    this.#toggle.ariaExpanded = Boolean(this.#isOpen);
    this.#body.hidden = !this.#isOpen;
    if (this.#isOpen) this.#fill(call);
  }

  #fill(call) {
    const listed = JSON.stringify(call.arguments);
    if (this.#listed !== listed) this.#arguments.replaceChildren(argumentList(call.arguments));
    this.#listed = listed;
    const { by, approved } = call.answer ?? {};
    setText(this.#answer, by ? `${approved ? "Approved" : "Refused"} by ${by}` : "");
    if (call.thread) {
      if (!this.#thread) this.#answer.after((this.#thread = this.#newThread(call.thread)).element);
      this.#thread.update();
    }
    // A sub-agent's answer is already the end of its thread.
    const isAnswer = call.thread && !call.makesCalls && call.status === "ok";
    const text = isAnswer ? "" : stripEscapes(call.output ?? call.live);
    const output = this.#output;
    const follows = !isOver(call) && isAtEnd(output);
    setText(output, text);
    if (follows) output.scrollTop = output.scrollHeight;
    if (call.images?.length && !this.#pictures.firstChild) {
      this.#pictures.append(pictures(call.images, "An image from the tool") || "");
    }
  }
}

/** Shows a fold of calls as one line that can be unfolded. `newThread` makes the view of its items. */
export class FoldView {
  #title = h("span.tool");
  #tools = h("span.summary.clip");
  #outcome = h("span.outcome");
  #toggle = h(
    "button.call-line",
    { onclick: () => this.#unfold(!this.#thread) },
    h("span.badge", icon("right")),
    this.#title,
    this.#tools,
    this.#outcome,
  );
  #head = h("div.call-head", this.#toggle);
  element = h("div.call.fold", { tabindex: -1 }, this.#head);
  #fold;
  #newThread;
  #thread;

  constructor(fold, newThread) {
    this.#fold = fold;
    this.#newThread = newThread;
  }

  reveal(path) {
    if (!this.#thread) this.#unfold(true);
    this.#thread.reveal(path);
  }

  update() {
    setText(this.#title, this.#fold.title);
    setText(this.#tools, this.#fold.tools);
    setText(this.#outcome, outcome(this.#fold));
    this.#toggle.ariaExpanded = Boolean(this.#thread);
    this.#thread?.update(false);
  }

  #unfold(isOpen) {
    this.#thread = isOpen ? this.#newThread(this.#fold) : undefined;
    arrange(this.element, [
      this.#head,
      ...(isOpen ? [h("div.call-body", this.#thread.element)] : []),
    ]);
    this.#thread?.update();
    this.update();
  }
}
