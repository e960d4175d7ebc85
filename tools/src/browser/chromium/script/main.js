// Carries out `request`. The files of this folder are joined into the body of one function, whose
// parameters are `request` and `nodes`. Its result is a `ScriptResult`, or a list of nodes.

const TASKS = {
  aim,
  leave_frame: leaveFrame,
  is_hovered: () => invoke(memory.surface, "matches", ":hover"),
  is_form: () => get(target(), "localName") === "form",
  submit: () => invoke(target(), "requestSubmit"),
  validation_notes: validationNotes,
  focus: () => focus(fieldOf(target())),
  prepare_field: prepareField,
  set_directly: setDirectly,
  paste,
  commit_field: commitField,
  number: () => parseFloat(aria(target(), "valuenow")),
  is_file_field: () => fileField(request).length > 0,
  scroll,
};

const NODE_LISTS = {
  frames: () => memory.frames,
  file_field: () => fileField(request),
  // `nodes` are the closed shadow roots that the browser has found among the last candidates.
  host_candidates: () => {
    for (const root of nodes) memory.closedRoots.set(root.host, root);
    return hostCandidates(nodes.length ? nodes : [document]);
  },
};

try {
  if (request.nodes) return NODE_LISTS[request.nodes]();
  return { done: (request.query ? runQuery() : TASKS[request.task](request)) ?? null };
} catch (error) {
  // The plain objects that are thrown are results. A real exception is passed on.
  if (error instanceof Error) throw error;
  return error;
}
