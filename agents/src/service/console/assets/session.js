// The page of one session.

import * as api from "./api.js";
import { Composer } from "./composer.js";
import { ask } from "./controls.js";
import { Dock } from "./dock.js";
import {
  announce,
  arrange,
  button,
  empty,
  h,
  header,
  iconButton,
  isAtEnd,
  keepingFocus,
  setText,
  toast,
} from "./dom.js";
import { describe, until } from "./format.js";
import { icon } from "./icons.js";
import { editAndRun } from "./rewind.js";
import { ScheduleList } from "./schedules.js";
import { SessionState, markChanged, stateOf } from "./state.js";
import { ThreadView } from "./thread.js";
import { Timeline } from "./timeline.js";
import { Title } from "./title.js";
import { Usage } from "./usage.js";

/** Events are drawn in batches, this many milliseconds apart. */
const FRAME = 40;
/** The timeline's bars are redrawn this many milliseconds apart. */
const TICK = 200;
/** How often the page polls for what no event reports, in milliseconds. */
const POLL = 3000;
/** Below this width, as in layout.css, the timeline takes the conversation's place. */
const narrow = matchMedia("(width < 1100px)");

const pathTo = (call) => (call ? [...pathTo(call.parent), call] : []);

export class SessionPage {
  #session = new SessionState();
  #closed = new AbortController();
  #title = new Title(() => {
    this.#redraw();
    this.#sidebar.refresh();
  });
  #agent = h("span.tag");
  #state = h("span.pill", { id: "state" });
  #banner = h("p.banner", { role: "status" });
  #toggle = iconButton("bars", "Timeline and usage", () =>
    this.#showActivity(this.#activity.hidden),
  );
  #thread = new ThreadView(this.#session.thread, {
    stop: (call) => this.#stop(call),
    edit: (prompt) => editAndRun(this.#id, prompt, this.#session.hasChangesSince(prompt.run)),
    diff: (run) => api.diff(this.#id, run),
    undo: (request) => this.#undo(request),
  });
  #blank = empty("up", "No messages yet", "Send a prompt to start the first run.");
  #working = h("p.working", { "aria-hidden": true }, h("i"), h("i"), h("i"));
  #queue = h("div.queue");
  #column = h("div.column", this.#thread.element, this.#working, this.#queue);
  #scroller = h(
    "div.scroll.transcript",
    { tabindex: 0, role: "region", "aria-label": "Conversation" },
    this.#column,
  );
  #jump = button(".jump", () => keepingFocus(() => this.#follow(true)), icon("down"), "Latest");
  #usage = new Usage();
  #timeline = new Timeline(this.#session, {
    stop: (span) => this.#stop(span),
    reveal: (call) => call && this.#reveal(call),
    agent: () => this.#agent.textContent || "agent",
  });
  #activity = h("aside.activity", this.#timeline.element, this.#usage.element);
  #resizes = new ResizeObserver(() => this.#follow(this.#follows));
  #queued = new WeakMap();
  #follows = true;
  #id;
  #sidebar;
  #user;
  #watching;
  #schedules;
  #dock;
  #composer;
  #frame;
  #tickers;
  /** How many calls there were when the usage was last read. */
  #counted = 0;
  #lastState;
  #scrolled;

  constructor(id, user, sidebar) {
    this.#id = id;
    this.#user = user;
    this.#sidebar = sidebar;
    this.#schedules = new ScheduleList(id, () => this.#closed.signal.aborted || this.#redraw());
    this.#dock = new Dock(id, this.#title, user);
    this.#composer = new Composer(id, {
      send: (text, queues) => this.#send(text, queues),
      stop: () => this.stopRun(),
      resume: () => this.#command({ type: "resume" }),
    });
    const remove = iconButton(
      "trash",
      "Delete this session",
      () => this.#confirmDelete(),
      ".delete",
    );
    const stop = () => api.stop(id).catch((error) => toast(`Not stopped. ${error.message}`));
    this.#watching = h(
      "div.watching",
      h("p.note"),
      button(".stop-all", stop, icon("stop"), "Stop"),
    );
    const foot = h(
      "div.column.foot",
      { tabindex: -1 },
      this.#jump,
      this.#schedules.element,
      this.#dock.element,
      this.#composer.element,
      this.#watching,
    );
    this.element = h(
      "div.page",
      header(
        this.#title.element,
        this.#title.button,
        this.#agent,
        this.#state,
        h("span.spacer"),
        this.#toggle,
        remove,
      ),
      this.#banner,
      h("div.panes", h("div.conversation", this.#scroller, foot), this.#activity),
    );
    this.#showActivity(!narrow.matches);
    narrow.addEventListener("change", () => this.#showActivity(!narrow.matches), this.#closed);
    this.#scroller.addEventListener("scroll", () => this.#onScroll());
    // Unfolding an item stops the automatic scrolling, so that the item stays in view.
    this.#thread.element.addEventListener("click", ({ target }) => {
      if (target.closest(".call-line, summary, .earlier")) this.#follows = false;
    });
    for (const element of [this.#column, this.#scroller]) this.#resizes.observe(element);
    this.#tickers = [
      setInterval(() => this.#tick(), TICK),
      // The stream's banner reports a service that does not answer.
      setInterval(() => this.#poll().catch(() => {}), POLL),
    ];
    this.#draw();
    this.#listen().catch((error) => this.#fail(error));
  }

  close() {
    this.#closed.abort();
    this.#resizes.disconnect();
    this.#tickers.forEach(clearInterval);
    clearTimeout(this.#frame);
  }

  focus() {
    this.#showConversation();
    this.#composer.focus();
  }

  focusApproval() {
    this.#showConversation();
    this.#dock.focus();
  }

  focusTimeline() {
    this.#showActivity(true);
    this.#timeline.focus();
  }

  stopRun() {
    if (this.#session.run) this.#stop(this.#session.run);
  }

  async #listen() {
    const session = await api.session(this.#id);
    const { agent, title, user: owner } = session;
    if (this.#closed.signal.aborted) return;
    setText(this.#agent, agent);
    this.#title.session = session;
    // The styles hide what only the session's owner can do.
    this.element.classList.toggle("of-another", owner !== this.#user.name);
    setText(
      this.#watching.firstChild,
      `This session belongs to ${owner}. You can watch it and stop it.`,
    );
    this.#redraw();
    if (!title) this.#column.prepend(this.#blank);
    const onEvent = (event) => {
      this.#session.apply(event);
      this.#redraw();
    };
    const onConnection = (error) => {
      setText(this.#banner, error ? `${error.message} Trying again…` : "");
      if (!error) this.#session.onReconnect();
    };
    await api.follow(this.#id, this.#closed.signal, onEvent, onConnection);
  }

  #fail({ status, message }) {
    this.close();
    const notice =
      status === 404
        ? empty(
            "ban",
            "No such session",
            "It was deleted, has expired, or is someone else's.",
            h("a.button", { href: "#/" }, "New session"),
          )
        : empty(
            "alert",
            "The session cannot be shown",
            message,
            button("", () => location.reload(), "Try again"),
          );
    keepingFocus(() => this.element.replaceChildren(header(), notice));
  }

  #redraw() {
    this.#frame ??= setTimeout(() => keepingFocus(() => this.#draw()), FRAME);
  }

  #draw() {
    this.#frame = undefined;
    this.#onScroll();
    const session = this.#session;
    const { run, asking, thread } = session;
    const last = session.runs.at(-1);
    const mayResume = !run && ["failed", "limit"].includes(last?.status);
    if (thread.items.length) this.#blank.remove();
    this.#thread.update(this.#follows);
    const isThinking =
      run && !thread.reply.length && [...session.open].every((call) => pathTo(call)[0].background);
    this.#working.hidden = !isThinking;
    arrange(
      this.#queue,
      [...session.queued.values()].map((prompt) => this.#queuedView(prompt)),
    );
    this.#schedules.update(session.scheduleChanges);
    this.#title.update(thread.items[0]?.text);
    this.#dock.update(asking);
    this.#watching.lastChild.hidden = !run && !session.open.size;
    this.#composer.update({ isRunning: Boolean(run), mayResume });
    this.#timeline.update();
    this.#usage.update(session);
    // Whoever opens a run late does not wait for the first poll to see its usage.
    if (run && session.calls.size && !this.#counted) this.#poll().catch(() => {});
    this.#setTabTitle(asking.length > 0);
    // Removing old items makes the browser scroll up, which must not count as the user's scrolling.
    this.#follow(this.#follows);
    const atRest = session.open.size ? "background" : "idle";
    this.#showState(session.wait ?? (run || mayResume ? stateOf(last) : atRest));
  }

  #setTabTitle(isWaiting) {
    document.title = `${isWaiting ? "● " : ""}${this.#title.text} · haltable`;
  }

  /**
   * Polls while the tab is hidden and gets no events, and for the usage of an unfinished run. It
   * also keeps the times of schedules current.
   */
  async #poll() {
    const { run, calls, scheduleChanges } = this.#session;
    if (scheduleChanges && !document.hidden) this.#redraw();
    if (document.hidden) {
      const { status } = await api.session(this.#id);
      if (!this.#closed.signal.aborted) this.#setTabTitle(status === "waiting");
    } else if (run && calls.size !== this.#counted) {
      this.#counted = calls.size;
      const { usage } = await api.calls(this.#id);
      if (usage && run === this.#session.run) run.usage = usage;
      this.#usage.update(this.#session);
    }
  }

  #showState(state) {
    const { word, tone } = describe(state);
    const next = state === "idle" && this.#schedules.next;
    setText(this.#state, next ? `Wakes ${until(next.due, api.now())}` : word);
    if (state === this.#lastState) return;
    this.#state.dataset.tone = tone;
    // A card announces itself.
    if (this.#lastState && !["waiting", "question"].includes(state)) announce(word);
    this.#lastState = state;
    this.#sidebar.refresh();
  }

  #tick() {
    const isLive = this.#session.run || this.#session.open.size;
    if (isLive && !document.hidden && !this.#activity.hidden)
      keepingFocus(() => this.#timeline.update());
  }

  #queuedView(prompt) {
    if (!this.#queued.has(prompt)) {
      const withdraw = iconButton("cross", "Withdraw this prompt", () =>
        this.#command({ type: "cancel", run: prompt.run }),
      );
      this.#queued.set(
        prompt,
        h("div.prompt.queued", h("span.caption", "Queued"), h("p", prompt.text), withdraw),
      );
    }
    return this.#queued.get(prompt);
  }

  /** Stops following the end only on a scroll upward. Content that grows does not cause one. */
  #onScroll() {
    if (isAtEnd(this.#scroller)) this.#follows = true;
    else if (this.#scroller.scrollTop < this.#scrolled) this.#follows = false;
    this.#scrolled = this.#scroller.scrollTop;
    this.#jump.hidden = this.#follows;
  }

  #follow(follows) {
    if (follows) this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#jump.hidden = this.#follows = follows || isAtEnd(this.#scroller);
    this.#scrolled = this.#scroller.scrollTop;
  }

  #showActivity(isShown) {
    this.#activity.hidden = !isShown;
    this.#toggle.ariaPressed = isShown;
    this.#timeline.update();
  }

  #showConversation() {
    if (narrow.matches) this.#showActivity(false);
  }

  #reveal(call) {
    this.#showConversation();
    this.#follows = false;
    this.#thread.reveal(pathTo(call));
  }

  async #send(text, queues) {
    await api.command(this.#id, { type: this.#session.run && !queues ? "steer" : "prompt", text });
    this.#follow(true);
  }

  /** Sends a command, and resolves to whether the service accepted it. */
  #command(command) {
    return api.command(this.#id, command).then(
      () => true,
      (error) => toast(error.message),
    );
  }

  /** The report comes as an event, at the end of the conversation. */
  async #undo(request) {
    if (await this.#command({ type: "undo", ...request })) this.#follow(true);
  }

  /** A call or a run is `stopping` until the service says that its work is over. */
  async #stop(span) {
    const isCall = span.kind === "call";
    span.stopping = await this.#command({ type: "cancel", [isCall ? "call" : "run"]: span.id });
    if (isCall) markChanged(span);
    if (!this.#closed.signal.aborted) this.#redraw();
  }

  #confirmDelete() {
    ask({
      title: "Delete this session?",
      content: [h("p", "Whatever it is running is stopped, and its history is gone for good.")],
      action: "Delete",
      isDangerous: true,
      act: async () => {
        await api.remove(this.#id);
        this.#sidebar.forget(this.#id);
        location.hash = "#/";
      },
    });
  }
}
