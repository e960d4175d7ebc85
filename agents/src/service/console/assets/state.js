// Builds a session's state from its events. Nothing here touches the page.
//
// The session, each sub-agent's call and each call that makes nested calls have a thread: a list of
// items, each of which is a prompt, text, reasoning, a call, a notice, a run's changes to files or
// an undo. An item's `version` grows when it or a child changes.

import { counted, duration, oneLine } from "./format.js";

/** How many characters are kept from the end of a running call's output. */
const MAX_OUTPUT = 20_000;
/** How many characters of an outside event's data are shown. */
const MAX_EVENT_DATA = 1000;

/** What a run's notice says of its cause. A schedule's own event follows with its text. */
const CAUSES = {
  background: "Woken by a background call",
  event: "Woken by an outside event",
  message: "Woken by a message",
};

/** Makes a thread. `reply` lists the items of the model's current reply, which a retry discards. */
const newThread = () => ({ items: [], reply: [] });

export const isOver = (span) => span.ended !== undefined;

export function stateOf(span) {
  if (isOver(span)) return span.status;
  if (span.stopping) return "stopping";
  if (span.approval) return "waiting";
  if (span.question) return "question";
  if (span.tool === "message_tool" && span.arguments?.wait && span.started) return "message";
  return span.started === undefined ? "approved" : "running";
}

export function markChanged(item) {
  for (let at = item; at; at = at.parent) at.version++;
}

export class SessionState {
  thread = newThread();
  /** The root agent's runs in order, each with its top-level calls. */
  runs = [];
  calls = new Map();
  /** The calls that are not over. */
  open = new Set();
  /** Prompts that wait for their turn, by run. */
  queued = new Map();
  /** How often a schedule has been made, has fired or has ended. */
  scheduleChanges = 0;
  /**
   * The runs and undos in order, each with its `id` and any `item` in the thread. An undo has the
   * index that it `wentBackTo`.
   */
  #history = [];

  /** The run that is going on, if any. */
  get run() {
    const last = this.runs.at(-1);
    return last && !isOver(last) ? last : undefined;
  }

  /** The calls that wait for a person. Those that hold the run up come first. */
  get asking() {
    const calls = [...this.open].filter((call) => call.approval ?? call.question);
    return calls.sort((a, b) => Boolean(a.background) - Boolean(b.background));
  }

  /** The state of the call that holds the session up, if one does. */
  get wait() {
    const calls = [...this.open].filter((call) => !(this.run && call.background));
    const states = calls.map(stateOf);
    return ["waiting", "question", "message"].find((state) => states.includes(state));
  }

  /** Whether this run or a later one has changed files, and is not undone. */
  hasChangesSince(run) {
    const later = this.#history.slice(this.#history.findIndex(({ id }) => id === run));
    return later.some((step) => step.paths?.size && step.isInEffect);
  }

  apply(event) {
    const parent = this.calls.get(event.parent);
    const thread = parent ? (parent.thread ??= newThread()) : this.thread;
    if (parent && event.nested) parent.makesCalls = true;
    this[`on_${event.type}`]?.(event, thread, parent);
    markChanged(this.calls.get(event.call) ?? parent);
  }

  /** Discards sub-agents' partial replies, because a new stream may send those from the start. */
  onReconnect() {
    for (const call of this.open) {
      if (call.thread) this.#discard(call.thread);
      markChanged(call);
    }
  }

  on_prompted({ run, text, images }) {
    this.queued.set(run, { kind: "prompt", run, text, images });
  }

  on_withdrawn({ run }) {
    this.queued.delete(run);
  }

  on_steered({ text }, thread) {
    this.#add(thread, { kind: "prompt", text, steer: true });
  }

  on_run_started({ run: id, resumed, cause, time }, thread, parent) {
    thread.reply = [];
    if (parent) return;
    const prompt = this.queued.get(id);
    this.queued.delete(id);
    if (prompt) this.#add(thread, prompt);
    else if (resumed || CAUSES[cause]) this.#notice(thread, "plain", CAUSES[cause] ?? "Resumed");
    if (this.runs.at(-1)?.id !== id) {
      this.runs.push({ id, started: time, calls: [], paths: new Set(), changeCount: 0 });
      this.#history.push(this.runs.at(-1));
      this.#reviewHistory();
    }
    this.runs.at(-1).ended = undefined;
  }

  on_text_delta({ text }, thread) {
    this.#stream(thread, "text", text);
  }

  on_reasoning_delta({ text }, thread) {
    this.#stream(thread, "reasoning", text);
  }

  on_attempt_discarded({ reason, wait_ms }, thread) {
    this.#discard(thread);
    const title = wait_ms ? `Trying again in ${duration(wait_ms)}` : "A reply was discarded";
    this.#notice(thread, "warn", title, reason);
  }

  on_compacted({ summarised }, thread) {
    const how = summarised ? `Summarised ${counted(summarised, "message")}.` : "Shortened results.";
    this.#notice(thread, "plain", "The context was nearly full", how);
  }

  on_warning({ message }, thread) {
    this.#notice(thread, "warn", "Warning", message);
  }

  on_error({ message }, thread) {
    this.#notice(thread, "bad", "Error", message);
  }

  on_lagged(_, thread) {
    this.#notice(thread, "plain", "Some live output was skipped", "Reload to see the whole text.");
  }

  on_approval_requested(event, thread, parent) {
    const call = this.#call(event, thread, parent);
    const { tool, arguments: values, question, roles = [], always, background } = event;
    const approval = {
      call: call.id,
      tool,
      arguments: values,
      question,
      roles,
      always,
      background,
    };
    // The same question after a restart must not wipe a half-written answer.
    if (JSON.stringify(approval) !== JSON.stringify(call.approval)) call.approval = approval;
    call.wasAsked = true;
  }

  on_question_asked({ call: id, number, question, choices, schema }) {
    const call = this.calls.get(id);
    // A resumed run asks again, which must not wipe a half-written answer.
    if (call) call.question ??= { call: id, number, question, choices, schema };
  }

  on_question_closed({ call: id }) {
    const call = this.calls.get(id);
    if (call) call.question = undefined;
  }

  on_scheduled() {
    this.scheduleChanges++;
  }

  on_unscheduled() {
    this.scheduleChanges++;
  }

  on_schedule_fired({ text }) {
    this.scheduleChanges++;
    this.#notice(this.thread, "busy", "Woken by a schedule", text);
  }

  on_event_received({ name, data }) {
    const text = data === null ? "" : oneLine(JSON.stringify(data) ?? "", MAX_EVENT_DATA);
    this.#arrival(`Event: ${oneLine(name)}`, text);
  }

  on_message_received({ from, text }) {
    this.#arrival(`Message from ${oneLine(from)}`, text);
  }

  on_approval_answered({ call: id, by, approved }) {
    const call = this.calls.get(id);
    if (call) Object.assign(call, { approval: undefined, answer: { by, approved } });
  }

  on_call_started(event, thread, parent) {
    Object.assign(this.#call(event, thread, parent), { started: event.time, approval: undefined });
  }

  on_call_output({ call: id, kind, data }) {
    const call = this.calls.get(id);
    if (!call) return;
    if (kind === "status") call.progress = data;
    else call.live = (call.live + data).slice(-MAX_OUTPUT);
  }

  on_call_tail({ call: id, text, omitted, progress }) {
    const call = this.calls.get(id);
    if (call && !isOver(call))
      Object.assign(call, { live: `${omitted ? "…" : ""}${text}`, progress });
  }

  on_call_finished(event, thread, parent) {
    const call = this.#call(event, thread, parent);
    const isHandle = event.status === "ok" && event.data?.handle !== undefined;
    // A call that waits for its approval in the background gets its handle without having started.
    const isDeferred = call.started === undefined;
    const { background, keep } = event.arguments ?? {};
    if (isHandle && (background || keep || isDeferred)) call.background = true;
    else this.#finish(call, event);
  }

  on_background_finished(event) {
    const call = this.calls.get(event.call);
    if (call) this.#finish(call, event);
  }

  on_undone(report) {
    const wentBackTo = this.#history.findIndex(({ id }) => id === report.before);
    const item = { kind: "undone", report, takesBack: this.#history[wentBackTo]?.wentBackTo >= 0 };
    // An undo and the one that confirms it are taken back together.
    const previous = this.#history.at(-1);
    item.firstId = previous?.wentBackTo === wentBackTo ? previous.item.firstId : report.id;
    this.#add(this.thread, item);
    this.#history.push({ id: report.id, wentBackTo, item });
    this.#reviewHistory();
  }

  on_run_finished(event, thread, parent) {
    const { run: id, status, text, usage, time } = event;
    const { unsent = [], withdrawn = [], not_recalled = [] } = event;
    if (status === "waiting") return;
    // Part of an answer is missed by a stream that lagged, or that joined a sub-agent's midway.
    const streamed = thread.reply.filter((item) => item.kind === "text");
    const isWhole = !streamed.length || streamed.map((item) => item.text).join("") === text;
    if (status === "completed" && !isWhole) this.#discard(thread, streamed);
    // An answer that a hook or a tool gave was never streamed.
    const last = thread.items.findLast((item) => item.kind !== "prompt" && !item.isArrival);
    const wasStreamed = last?.kind === "text";
    if (status === "completed" && text && !wasStreamed) this.#stream(thread, "text", text);
    thread.reply = [];
    if (parent) return;
    this.queued.delete(id);
    if (this.run?.id === id) {
      this.#showChanges(Object.assign(this.run, { ended: time, status, usage }));
    }
    const why = wasStreamed && status === "limit" && text === last.text ? "" : text;
    if (status === "cancelled") this.#notice(thread, "plain", "Stopped");
    if (status === "halted") this.#notice(thread, "bad", "Halted", text);
    if (status === "failed") this.#notice(thread, "bad", "The run failed", text);
    if (status === "limit") this.#notice(thread, "warn", "A limit was reached", why);
    for (const lost of unsent) this.#notice(thread, "warn", "The model never saw this", lost);
    for (const { text } of withdrawn) this.#notice(thread, "warn", "Schedule withdrawn", text);
    for (const name of not_recalled) {
      this.#notice(thread, "warn", "Not called back", `The message to ${name} may have effects.`);
    }
    // A stop drops the prompts that were queued, and only `unsent` tells which.
    if (status !== "cancelled" && status !== "halted") return;
    for (const lost of unsent) {
      this.queued.delete([...this.queued.values()].find(({ text }) => text === lost)?.run);
    }
  }

  /** Adds the item for a finished run's changes, or updates it after a background call's end. */
  #showChanges(run) {
    if (!run.paths.size) return;
    if (run.item) markChanged(run.item);
    else this.thread.items.push((run.item = { kind: "changes", run, isArrival: true, version: 0 }));
    this.#reviewHistory();
  }

  /** Works out which runs are undone, and which run and which undo an undo would take back alone. */
  #reviewHistory() {
    let end = this.#history.length;
    let hasLaterChanges = false;
    for (let index = end - 1; index >= 0; index--) {
      const step = this.#history[index];
      const isRun = step.wentBackTo === undefined;
      step.isInEffect = index < end;
      if (step.isInEffect) end = step.wentBackTo ?? index;
      const { item } = step;
      if (!item) continue;
      const isUndone = !step.isInEffect;
      const isLatest = isRun ? !hasLaterChanges : step === this.#history.at(-1);
      hasLaterChanges ||= isRun && step.isInEffect;
      if (item.isUndone !== isUndone || item.isLatest !== isLatest) {
        markChanged(Object.assign(item, { isUndone, isLatest }));
      }
    }
  }

  #add(thread, item) {
    thread.reply = [];
    thread.items.push(Object.assign(item, { version: 0 }));
  }

  #discard(thread, items = thread.reply) {
    thread.items = thread.items.filter((item) => !items.includes(item));
    thread.reply = [];
  }

  #notice(thread, tone, title, text) {
    this.#add(thread, { kind: "notice", tone, title, text });
  }

  /** Adds a notice of something that has come in. It may come in mid-reply, and does not end that. */
  #arrival(title, text) {
    const notice = { kind: "notice", tone: "busy", title, text, isArrival: true, version: 0 };
    this.thread.items.push(notice);
  }

  #stream(thread, kind, text) {
    if (thread.reply.at(-1)?.kind !== kind) {
      const item = { kind, text: "", version: 0 };
      thread.items.push(item);
      thread.reply.push(item);
    }
    thread.reply.at(-1).text += text;
    markChanged(thread.reply.at(-1));
  }

  /** Returns the event's call, and creates it if this is the first event about it. */
  #call({ call: id, tool, arguments: values, time }, thread, parent) {
    let call = this.calls.get(id);
    if (!call) {
      call = { kind: "call", id, tool, parent, seen: time, calls: [], live: "" };
      call.run = parent?.run ?? this.runs.at(-1);
      this.calls.set(id, call);
      this.open.add(call);
      this.#add(thread, call);
      (parent ?? this.runs.at(-1))?.calls.push(call);
    }
    return Object.assign(call, { arguments: values });
  }

  #finish(call, { status, output, images, metadata = {}, time, changes = [] }) {
    Object.assign(call, { ended: time, status, output, images, metadata });
    Object.assign(call, {
      approval: undefined,
      question: undefined,
      progress: undefined,
      live: "",
    });
    this.open.delete(call);
    const { run } = call;
    if (!run || !changes.length) return;
    for (const { path } of changes) run.paths.add(path);
    run.changeCount++;
    if (isOver(run)) this.#showChanges(run);
  }
}
