// What the sidebar and the list of sessions both say about a session.

import { counted, describe, oneLine } from "./format.js";

/** What a session is called. An approval has the same fields as a listed session. */
export const labelOf = ({ name, title }) => oneLine(name ?? title ?? "");

export const needsPerson = ({ status, failure }) => status === "waiting" || Boolean(failure);

export const hasWork = ({ status, background_calls }) => status !== "idle" || background_calls > 0;

/** Returns the word, the icon and the colour for what most needs to be said of a session. */
export function standing({ status, failure, background_calls }) {
  // The list does not say whether a session waits for an approval or for an answer.
  if (status === "waiting") return { ...describe(status), word: "Waiting" };
  if (failure) return describe(failure.status);
  if (status !== "idle" || !background_calls) return describe(status);
  return { ...describe("background"), word: counted(background_calls, "background call") };
}
