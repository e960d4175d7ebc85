// Shows what a run has changed in files, and the report on an undo.

import { button, h, setText } from "./dom.js";
import { counted, oneLine } from "./format.js";
import { icon } from "./icons.js";
import { diff, exact } from "./values.js";

/** Why an undo cannot restore a path. */
const REASONS = {
  ignored: "ignored",
  secret: "secret, so never copied",
  too_large: "too large",
  database: "an open database",
  unreadable: "unreadable",
  special: "a socket, pipe or device",
  moved_in: "moved here from elsewhere",
  failed: "writing it failed",
};

/** Shows a path on one line, so that it cannot pass for two. */
const pathName = (path) => exact("code", path.replaceAll("\n", "\\n"));

const omitted = (count, noun) => count > 0 && h("p.note", `Not shown: ${counted(count, noun)}.`);

function fileDiff({ path, change, diff: text, omitted_lines }) {
  return h(
    "section",
    h("p", pathName(path), " ", h("span.tag", change)),
    text === null ? h("p.note", "There is no text to show.") : text && diff(text),
    omitted(omitted_lines, "more line"),
  );
}

/** The view of a run's changes. The diff is fetched when it is unfolded. */
export function changes(item, actions) {
  const { run } = item;
  const names = h("span.clip");
  const undone = h("span.tag");
  const undo = button(".undo", () => actions.undo({ run: run.id }));
  const body = h("div.files");
  /** The `run.changeCount` that the shown diff was fetched at. */
  let fetched;

  async function load() {
    if (!details.open || fetched === run.changeCount) return;
    fetched = run.changeCount;
    body.replaceChildren(h("p.note", "Loading…"));
    try {
      const { files, unlisted_files } = await actions.diff(run.id);
      const parts = [...files.map(fileDiff), omitted(unlisted_files, "more file")].filter(Boolean);
      if (!parts.length) parts.push(h("p.note", "The run has left the files as they were."));
      body.replaceChildren(...parts);
    } catch (error) {
      fetched = undefined;
      body.replaceChildren(h("p.error-text", error.message));
    }
  }

  function update() {
    setText(names, `Changed ${oneLine([...run.paths].join(", "))}`);
    setText(undone, item.isUndone ? "Undone" : "");
    setText(undo, item.isLatest ? "Undo" : "Undo this and later runs");
    undo.hidden = item.isUndone;
    load();
  }

  const details = h("details", { ontoggle: load }, h("summary", icon("right"), names, undone), body);
  return { element: h("div.changes", { tabindex: -1 }, details, undo), update };
}

/** Lists what an undo has restored, and what it has left as it is. */
export function undoReport(report) {
  const { restored, kept, unconfirmed = [], skipped = [], untracked_tools = [] } = report;
  const { set_aside = [], unchecked_folders = [] } = report;
  const rows = (paths) => paths.map((path) => h("li", pathName(path)));
  const list = (tone, title, items) =>
    items.length > 0 && h("section", { "data-tone": tone }, h("h3", title), h("ul", ...items));
  const edited = kept.filter((path) => !unconfirmed.includes(path));
  const reasons = skipped.map(({ path, reason }) =>
    h("li", pathName(path), ` (${REASONS[reason] ?? reason})`),
  );
  return h(
    "div.undo-report",
    list("good", "Restored", rows(restored)) || h("p", "No file was restored."),
    list("warn", "Kept, because somebody else has changed them", rows(edited)),
    list("warn", "Cannot be restored", reasons),
    list("warn", "Renamed, because they were in the way of restored files", rows(set_aside)),
    list("warn", "Not checked, because they are ignored", rows(unchecked_folders)),
    list("warn", "What these tools did cannot be taken back", rows(untracked_tools)),
    list("warn", "Kept, because it is not known who changed them", rows(unconfirmed)),
    omitted(report.unlisted, "more path"),
  );
}

/** The view of an undo. Its buttons go once anything else has happened, which they would undo too. */
export function undone(item, actions) {
  const { report } = item;
  const confirm = () => actions.undo({ run: report.before, confirm: true });
  const buttons = h(
    "div.actions",
    report.unconfirmed && button(".confirm", confirm, "Restore those too"),
    !item.takesBack &&
      button(".take-back", () => actions.undo({ run: item.firstId }), "Take the undo back"),
  );
  const title = h("strong", item.takesBack ? "The undo was taken back" : "Files were undone");
  return {
    element: h("div.undone", { tabindex: -1 }, title, undoReport(report), buttons),
    update: () => (buttons.hidden = !item.isLatest || !buttons.children.length),
  };
}
