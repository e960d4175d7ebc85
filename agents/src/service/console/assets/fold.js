// Folds the calls of a long run that went well, so that the others stand out.

import { counted, oneLine } from "./format.js";

/** A run with no more calls than this is shown whole. */
const SHORT_RUN = 12;
/** The fewest calls that make a fold. */
const MIN_CALLS = 3;
/** The latest calls of a run under way stay out of folds, so that its progress can be followed. */
const LATEST = 4;
/** A longer text between two calls is more than a remark on them, and stays in view. */
const MAX_REMARK = 300;

const isCall = (item) => item?.kind === "call";

function wentWell(call) {
  const { status, metadata, images, calls } = call;
  return status === "ok" && !metadata?.exit_code && !images?.length && calls.every(wentWell);
}

function mayFold(item, next) {
  // `isPinned` is set on a call that the user has unfolded, which must not vanish while it is read.
  if (isCall(item)) return wentWell(item) && !item.isPinned;
  return (
    item.kind === "reasoning" ||
    (item.kind === "text" && item.text.length <= MAX_REMARK && isCall(next))
  );
}

/** Names the tools of some calls, the most used first. */
function toolsOf(calls) {
  const counts = new Map();
  for (const { tool } of calls) counts.set(tool, (counts.get(tool) ?? 0) + 1);
  if (counts.size === 1) return oneLine(calls[0].tool);
  const sorted = [...counts].sort(([, a], [, b]) => b - a);
  return oneLine(sorted.map(([tool, count]) => `${count} ${tool}`).join(" · "));
}

/** Replaces stretches of items with folds. A fold has a call's times and status, and its `items`. */
export class Folder {
  /** The folds by their first item, so that each keeps its view while it grows. */
  #folds = new WeakMap();

  fold(items, isLive) {
    const rows = [];
    let stretch = [];
    const endStretch = () => {
      const calls = stretch.filter(isCall);
      const siblings = (calls[0]?.parent ?? calls[0]?.run)?.calls ?? [];
      const length = stretch.findLastIndex(isCall) + 1;
      const isFolded = calls.length >= MIN_CALLS && siblings.length > SHORT_RUN;
      if (isFolded) rows.push(this.#foldOf(stretch.splice(0, length), calls));
      for (const item of stretch) rows.push(item);
      stretch = [];
    };
    const end = isLive ? items.indexOf(items.filter(isCall).at(-LATEST)) : items.length;
    for (const [index, item] of items.entries()) {
      if (index < end && mayFold(item, items[index + 1])) {
        stretch.push(item);
      } else {
        endStretch();
        rows.push(item);
      }
    }
    endStretch();
    return rows;
  }

  #foldOf(items, calls) {
    const fold = this.#folds.get(items[0]) ?? { kind: "fold", status: "ok", calls: [], version: 0 };
    this.#folds.set(items[0], fold);
    if (fold.items?.length === items.length) return fold;
    return Object.assign(fold, {
      items,
      version: fold.version + 1,
      title: counted(calls.length, "call"),
      tools: toolsOf(calls),
      started: calls[0].started ?? calls[0].seen,
      ended: calls.reduce((last, { ended }) => Math.max(last, ended), 0),
    });
  }
}
