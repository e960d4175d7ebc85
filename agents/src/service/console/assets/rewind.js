// The dialog in which an earlier prompt is edited, and run again in a fork from before it.

import * as api from "./api.js";
import { undoReport } from "./changes.js";
import { button, h, setText } from "./dom.js";

const hasLeftAny = ({ kept, skipped, untracked_tools }) =>
  kept.length > 0 || skipped || untracked_tools;

/** `hasChanges` says whether the prompt's run or a later one has changes that can be undone. */
export function editAndRun(session, prompt, hasChanges) {
  const field = h("textarea.editor", { rows: 5, "aria-label": "Message" });
  const undoes = h("input", { type: "checkbox" });
  const error = h("p.error-text", { role: "alert" });
  const title = h("h2", "Edit and run again");
  const form = h(
    "form",
    { onsubmit: (event) => event.preventDefault() },
    title,
    h("p", "The conversation goes on in a new session, and this one is kept."),
    field,
    hasChanges && h("label", undoes, "Undo the changes to files since this message"),
    error,
    h(
      "div.actions",
      button("", () => dialog.close(), "Cancel"),
      button(".primary", () => attempt(forkAndRun), "Run"),
    ),
  );
  const onclose = () => dialog.remove();
  const dialog = h("dialog.rewind", { onclose, "aria-label": "Edit and run again" }, form);
  /** The fork is kept, so that a prompt that was refused can be sent again. */
  let fork;
  let isBusy = false;

  async function attempt(step) {
    if (isBusy || !field.value.trim()) return;
    isBusy = true;
    setText(error, "");
    await step().catch(({ message }) => setText(error, message));
    isBusy = false;
  }

  async function forkAndRun() {
    fork ??= await api.fork(session, { before: prompt.run, undo: undoes.checked });
    if (fork.undone && hasLeftAny(fork.undone)) showReport(fork.undone);
    else await run();
  }

  /** Shows what the undo has left as it is, before a run starts to work on those files. */
  function showReport(report) {
    const confirm = async () => {
      await api.command(session, { type: "undo", run: report.before, confirm: true });
      await run();
    };
    const goOn = button(".primary.go-on", () => attempt(run), "Run");
    const actions = h(
      "div.actions",
      button("", () => dialog.close(), "Cancel"),
      report.unconfirmed && button("", () => attempt(confirm), "Restore those too, and run"),
      goOn,
    );
    setText(title, "Not everything was undone");
    form.replaceChildren(title, undoReport(report), error, actions);
    goOn.focus();
  }

  async function run() {
    const { id } = fork.session;
    await api.command(id, { type: "prompt", text: field.value, images: prompt.images });
    dialog.close();
    location.hash = `#/sessions/${id}`;
  }

  field.value = prompt.text;
  undoes.checked = hasChanges;
  document.body.append(dialog);
  dialog.showModal();
}
