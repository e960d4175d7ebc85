// Safe access to the DOM and its shadow trees, and the limits on what is read.

const MAX_TEXT = request.frame ? 1e6 : 16e6;
const MAX_SHORT_TEXT = 2000;
const MAX_HOST_CANDIDATES = 1000;

// What one request leaves for the next. The page's own scripts cannot see it.
const memory = globalThis[Symbol.for("haltable")] ??= {
  closedRoots: new WeakMap(), frames: [], passwordFields: new WeakSet(), passwords: new Set(),
};

// Reads a property. A form's fields shadow its own properties, such as `id`, so those are read
// through the prototype.
function get(element, name) {
  const isForm = HTMLFormElement.prototype.isPrototypeOf(element);
  return Reflect.get(isForm ? HTMLFormElement.prototype : element, name, element);
}

function invoke(element, method, ...args) {
  return get(element, method).apply(element, args);
}

function isFrame(element) {
  return /^i?frame$/.test(get(element, "localName"));
}

function isRendered(element) {
  if (invoke(element, "checkVisibility", { visibilityProperty: true })) return true;
  const parent = getComputedStyle(element).display === "contents" && parentOf(element);
  return Boolean(parent) && isRendered(parent);
}

// A styled checkbox or file field is often hidden, and is used through its label.
function isVisible(element) {
  if (isFrame(element) && !(element.clientWidth && element.clientHeight)) return false;
  return isRendered(element) || [...get(element, "labels") ?? []].some(isRendered);
}

// ---- Shadow trees ----

function shadowOf(element) {
  return get(element, "shadowRoot") ?? memory.closedRoots.get(element);
}

// Returns the nodes that are shown inside `element`: those of its shadow tree, those assigned to
// it if it is a slot, or else its own.
function childrenOf(element) {
  const slotted = get(element, "localName") === "slot" && element.assignedNodes?.() || [];
  return slotted.length ? slotted : get(shadowOf(element) ?? element, "childNodes");
}

// The reverse of `childrenOf`.
function parentOf(element) {
  const parent = get(element, "parentElement");
  if (!parent) return get(element, "parentNode")?.host;
  const slots = shadowOf(parent)?.querySelectorAll("slot") ?? [];
  return [...slots].find(slot => slot.assignedNodes?.().includes(element)) ?? parent;
}

function* selfAndAncestors(element) {
  for (; element; element = parentOf(element)) yield element;
}

// Yields `top` and the elements inside it, in the order in which they are shown.
function* walk(top) {
  const stack = [top];
  while (stack.length) {
    const element = stack.pop();
    yield element;
    for (const node of [...childrenOf(element)].reverse()) {
      if (get(node, "nodeType") === Node.ELEMENT_NODE) stack.push(node);
    }
  }
}

// Returns the shadow roots inside a document or a shadow root, at any depth.
function shadowRootsIn(scope) {
  const roots = [...scope.querySelectorAll("*")].map(shadowOf).filter(Boolean);
  return roots.flatMap(root => [root, ...shadowRootsIn(root)]);
}

// Returns the elements that may have a closed shadow root, which only the browser can tell. The
// likeliest come first: custom elements, and then empty ones.
function hostCandidates(scopes) {
  // The browser's PDF viewer is in a closed shadow tree, and is no part of the page.
  if (document.contentType === "application/pdf") return [];

  const custom = [], empty = [], others = [];
  for (const scope of scopes.flatMap(scope => [scope, ...shadowRootsIn(scope)])) {
    for (const element of scope.querySelectorAll("*")) {
      const tag = get(element, "localName");
      if (shadowOf(element)) continue;
      if (tag.includes("-")) custom.push(element);
      else if (/^(article|aside|body|div|footer|header|main|nav|p|section|span)$/.test(tag)) {
        (element.hasChildNodes() ? others : empty).push(element);
      }
    }
  }
  return [...custom, ...empty, ...others].slice(0, MAX_HOST_CANDIDATES);
}

// ---- Size limits ----

let isTruncated = false;

function shortText(text) {
  return String(text ?? "").slice(0, MAX_SHORT_TEXT).replace(/\s+/g, " ").trim().toWellFormed();
}

function limitText(text) {
  isTruncated ||= text.length > MAX_TEXT;
  return text.slice(0, MAX_TEXT).toWellFormed();
}

function limitItems(items, count) {
  isTruncated ||= items.length > count;
  return items.slice(0, count);
}
