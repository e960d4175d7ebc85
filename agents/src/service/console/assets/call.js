// A call in the conversation, and the parts that it shares with its row in the timeline.

import { h, iconButton, isAtEnd, labelled, setText } from "./dom.js";
import { icon } from "./icons.js";
import { isOver, stateOf } from "./story.js";
import { argumentList, pictures } from "./values.js";
import { brief, describe, duration, summary } from "./words.js";

/** The icon of a state. */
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

export function stopButton(call, stop) {
  return iconButton("stop", `Stop ${brief(call.tool)}`, () => stop(call), ".stop");
}

/** How long it took if it ended well, and else how it stands. */
export function outcome(call) {
  const [state, code] = [stateOf(call), call.metadata?.exit_code];
  if (state !== "ok") return describe(state).word;
  return code ? `Exit code ${code}` : duration(call.ended - (call.started ?? call.seen));
}

/** Terminal colours would only be noise. */
const uncoloured = (text) => text.replace(/\x1b\[[\d;?]*[A-Za-z]/g, "");

function latest({ progress, live }) {
  if (!progress)
    return brief(
      uncoloured(live.slice(-400))
        .trimEnd()
        .split(/[\r\n]/)
        .at(-1),
    );
  const percent = progress.percent === undefined ? "" : `${progress.percent}%`;
  return brief([progress.phase, progress.message, percent].filter(Boolean).join(" · "));
}

/** One line that unfolds. What is folded is not built. */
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
    [this.#call, this.#newThread] = [call, newThread];
    this.#stop = stopButton(call, stop);
    this.#toggle = h(
      "button.call-line",
      { onclick: () => this.unfold(!this.#isOpen) },
      this.#badge.element,
      h("span.tool.clip", brief(call.tool)),
      this.#summary,
      this.#tag,
      this.#outcome,
    );
    const head = h("div.call-head", this.#toggle, this.#stop);
    this.element = h("div.call", { tabindex: -1 }, head, this.#latest, this.#body);
  }

  unfold(isOpen) {
    this.#isOpen = isOpen;
    this.update();
  }

  /** Unfolds down to the last of `path`, which are calls below this one. */
  reveal(path) {
    this.unfold(true);
    if (path.length) return this.#thread.reveal(path);
    this.#toggle.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: "nearest" });
  }

  update() {
    const call = this.#call;
    // A sub-agent that is seen at work opens by itself, as does a result with an image.
    if ((call.thread && !isOver(call)) || call.images?.length) this.#isOpen ??= true;
    this.element.dataset.state = stateOf(call);
    this.#badge.show(stateOf(call));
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
    const text = call.thread && call.status === "ok" ? "" : uncoloured(call.output ?? call.live);
    const output = this.#output;
    const follows = !isOver(call) && isAtEnd(output);
    setText(output, text);
    if (follows) output.scrollTop = output.scrollHeight;
    if (call.images?.length && !this.#pictures.firstChild) {
      this.#pictures.append(pictures(call.images, "An image from the tool") || "");
    }
  }
}
