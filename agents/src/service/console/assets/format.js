// Formats values as text for the page.

// The joiners U+200C and U+200D stay: emoji and several scripts need them.
const HIDDEN = /((?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/gu;
const escapeCharacter = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

/** Splits a text so that each odd piece is the escape of a control or other hidden character. */
export function splitAtHidden(text) {
  return text.split(HIDDEN).map((piece, index) => (index % 2 ? escapeCharacter(piece) : piece));
}

/** Formats JSON for a person to edit, with the hidden characters escaped. */
export function editable(value) {
  const unit = (half) => `\\u${half.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, null, 2).replace(HIDDEN, (found) =>
    found.split("").map(unit).join(""),
  );
}

/** Parses typed JSON, and keeps each number as it was typed, so that none is rounded on its way. */
export function parseExactly(json) {
  return JSON.parse(json, (_, value, context) =>
    typeof value === "number" && context ? JSON.rawJSON(context.source) : value,
  );
}

export function plain(value) {
  return typeof value === "string" ? value : JSON.stringify(value, null, 2);
}

/** Truncates a text, and puts it on one line. */
export function oneLine(text, width = 160) {
  return text.trimStart().slice(0, width).replace(/\s+/g, " ").replace(HIDDEN, escapeCharacter);
}

/** Returns a call's arguments as pairs. The arguments of an invalid call may not be an object. */
export function fields(values) {
  return values?.constructor === Object ? Object.entries(values) : [["arguments", values]];
}

export function summary(values) {
  // A bare `true` would say nothing.
  const shown = fields(values).filter(([, value]) => typeof value !== "boolean" && value !== null);
  return oneLine(shown.map(([, value]) => oneLine(plain(value))).join(" "));
}

export function duration(ms) {
  const seconds = Math.floor(ms / 1000);
  const two = (number) => String(Math.floor(number) % 60).padStart(2, "0");
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  if (seconds < 60) return `${Math.floor(ms / 100) / 10}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${two(seconds)}s`;
  return `${Math.floor(seconds / 3600)}h ${two(seconds / 60)}m`;
}

export function ago(time, now) {
  const minutes = Math.floor((now - time) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m ago`;
  if (minutes < 24 * 60) return `${Math.floor(minutes / 60)}h ago`;
  return new Date(time).toLocaleDateString(undefined, { month: "short", day: "numeric" });
}

export function until(time, now) {
  const minutes = Math.round((time - now) / 60_000);
  if (time <= now) return "now";
  if (minutes < 1) return "within a minute";
  if (minutes < 120) return `in ${minutes}m`;
  if (minutes < 48 * 60) return `in ${Math.round(minutes / 60)}h`;
  return `in ${Math.round(minutes / (24 * 60))}d`;
}

const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumFractionDigits: 1 });

export const compactAmount = (count) => compact.format(count);
export const amount = (count) => (count < 100_000 ? count.toLocaleString() : compactAmount(count));

/** A cost has no unit, because it is in that of the prices. A small one gets more digits. */
export function cost(value) {
  const digits = value > 0 && value < 0.1 ? 4 : 2;
  return value.toLocaleString(undefined, {
    minimumFractionDigits: 2,
    maximumFractionDigits: digits,
  });
}

export function counted(count, noun) {
  return `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
}

/** For each state of a session, run or call: its word, its icon and its colour. */
const STATES = {
  idle: ["Idle", "check", "plain"],
  running: ["Running", "spinner", "busy"],
  background: ["In the background", "pulse", "busy"],
  stopping: ["Stopping", "spinner", "bad"],
  waiting: ["Needs approval", "shield", "warn"],
  question: ["Needs your answer", "question", "warn"],
  message: ["Waits for another session", "clock", "busy"],
  approved: ["Approved", "clock", "busy"],
  ok: ["Done", "check", "good"],
  completed: ["Done", "check", "good"],
  error: ["Error", "alert", "bad"],
  failed: ["Failed", "alert", "bad"],
  denied: ["Denied", "ban", "plain"],
  cancelled: ["Stopped", "stop", "plain"],
  timed_out: ["Timed out", "clock", "bad"],
  limit: ["Limit reached", "alert", "warn"],
  halted: ["Halted", "ban", "bad"],
  interrupted: ["Interrupted", "alert", "warn"],
  unknown: ["Outcome unknown", "alert", "warn"],
};

export function describe(state) {
  const [word, icon, tone] = STATES[state] ?? STATES.unknown;
  return { word, icon, tone };
}
