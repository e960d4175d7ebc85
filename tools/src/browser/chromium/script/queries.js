// Answers a query about one document. The host then asks the frames that the answer lists.

const MAX_MATCHES = 20;
const MAX_CONTEXT = 4000;

function allScopes() {
  return [document, ...shadowRootsIn(document)];
}

// Lists invalid fields. Otherwise a form that was not submitted looks as if nothing was clicked.
function validationNotes() {
  return queryAll(allScopes(), ":is(:user-invalid)").slice(0, 3)
    .map(field => shortText(`\`${selectorOf(field)}\` is not valid: ${field.validationMessage}`));
}

// Returns the HTML of `element` without secret values. They are removed from a copy in a
// separate document, where nothing loads or runs.
function htmlOf(element) {
  const copy = document.implementation.createHTMLDocument().importNode(element, true);
  const withValues = top => [top, ...invoke(top, "querySelectorAll", "[value]")];
  const copies = withValues(copy);
  for (const [index, field] of withValues(element).entries()) {
    // A component that wraps a password field may have the value as an attribute of its own.
    const isSecret = invoke(field, "matches", "[type=password i], input[type=hidden i]") ||
      (get(field, "localName") === "input" && holdsPassword(field));
    if (isSecret) invoke(copies[index], "removeAttribute", "value");
  }
  return get(copy, "outerHTML").replaceAll(FRAME, "");
}

// Goes up as many parents as were requested, but stops below one that is too large.
function contextOf(element) {
  for (let level = 0; level < request.parents; level++) {
    const parent = get(element, "parentElement");
    if (!parent || get(parent, "outerHTML").length > MAX_CONTEXT) break;
    element = parent;
  }
  return element;
}

function describeMatches({ matches, frames }) {
  const shown = limitItems(matches, MAX_MATCHES);
  const contexts = new Set(shown.map(contextOf));
  const text = limitText([...contexts].map(htmlOf).join("\n\n"));
  return { text, elements: shown.map(describe), matches: matches.length, frames };
}

// Finds the innermost visible elements that contain `text`, and the controls labelled with it.
function findByText(text) {
  const wanted = shortText(text).toLowerCase();
  const hasText = text => text?.replace(/\s+/g, " ").toLowerCase().includes(wanted);

  const found = [];
  const scopes = allScopes();
  const stack = [...scopes.slice(1).reverse(), document.body ?? document.documentElement];
  while (stack.length) {
    const node = stack.pop();
    const children = [...get(node, "children")].filter(child => hasText(get(child, "textContent")));
    if (!children.length && hasText(get(node, "textContent"))) found.push(node instanceof ShadowRoot ? node.host : node);
    for (const child of children.reverse()) stack.push(child);
  }

  const isLabelled = control =>
    ["placeholder", "aria-label", "title"].some(name => hasText(invoke(control, "getAttribute", name))) ||
    (control.type === "submit" && hasText(control.value));
  const labelled = queryAll(scopes, "[placeholder], [aria-label], [title], input").filter(isControl).filter(isLabelled);
  return {
    matches: [...new Set([...found, ...labelled])].filter(isVisible),
    frames: queryAll(scopes, "iframe, frame").filter(isVisible).map(element => ({ element })),
  };
}

function summarize() {
  const { text, frames } = documentText();
  const controls = findControls();
  const positions = new Map(controls.map((control, index) => [control, index + 1]));
  for (const frame of frames) frame.position = positions.get(frame.element);

  const notes = validationNotes();
  if (document.contentType === "application/pdf") notes.push("This is a PDF file, whose text is not read.");
  return { notes, text, elements: controls.map(describe), frames };
}

// Remembers the element for a step. Only the visible matches count, unless there are none.
function findTarget(selector) {
  const { matches, frames } = resolve(selector);
  const visible = matches.filter(isVisible);
  const candidates = visible.length ? visible : matches;
  memory.target = candidates[0];
  const elements = candidates.slice(0, 3).map(element => ({ selector: selectorOf(element), state: stateOf(element) }));
  return { elements, matches: visible.length, frames };
}

const QUERIES = {
  place: () => ({ notes: validationNotes() }),
  summary: summarize,
  html: () => ({ text: limitText(htmlOf(document.documentElement)) }),
  text: () => describeMatches(findByText(request.text)),
  selector: () => describeMatches(resolve(request.selector)),
  visible_text: documentText,
  target: () => findTarget(request.selector),
};

// Returns an `Answer`.
function runQuery() {
  // A frame may show one of the browser's own pages, such as the error for a host that was refused.
  const isReadable = document.documentElement && (!request.frame || /^(https?|about|data|blob):$/.test(location.protocol));
  if (isReadable) rememberPasswords();
  const { frames = [], matches = 0, ...page } = isReadable ? QUERIES[request.query]() : {};
  memory.frames = frames.map(frame => frame.element);
  return {
    page: { ...page, url: location.href.slice(0, 1e5), title: shortText(document.title), is_cut: isTruncated },
    matches,
    frames: frames.map(({ element, selector, position }) => ({ frame: selectorOf(element), selector, position })),
  };
}
