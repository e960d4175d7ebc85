// Builds and resolves selectors. These are CSS, in which `>>>` enters a shadow tree or a frame.

const ENTER = " >>> ";

// Without these caches, building the selectors of a long page would take quadratic time.
const matchCounts = new Map();
const childPositions = new Map();

// Returns the simple selectors that match `element`, the most readable first.
function simpleSelectorsOf(element) {
  const tag = CSS.escape(get(element, "localName"));
  const id = invoke(element, "getAttribute", "id");
  const name = invoke(element, "getAttribute", "name");
  return [id && `#${CSS.escape(id)}`, name && `${tag}[name=${CSS.escape(name)}]`, tag].filter(Boolean);
}

// Letter case is ignored, because a page in quirks mode ignores it in IDs.
function isUnique(selector, root) {
  if (!matchCounts.has(root)) {
    const counts = new Map();
    for (const element of root.querySelectorAll("*")) {
      for (const simple of simpleSelectorsOf(element)) {
        counts.set(simple.toLowerCase(), (counts.get(simple.toLowerCase()) ?? 0) + 1);
      }
    }
    matchCounts.set(root, counts);
  }
  return matchCounts.get(root).get(selector.toLowerCase()) === 1;
}

function childPosition(element) {
  if (!childPositions.has(element)) {
    const siblings = get(get(element, "parentNode"), "children");
    [...siblings].forEach((child, index) => childPositions.set(child, index + 1));
  }
  return childPositions.get(element);
}

function selectorWithin(root, element) {
  const isUsable = selector => selector.length < 100 && selector.isWellFormed() && isUnique(selector, root);
  const simple = simpleSelectorsOf(element).find(isUsable);
  if (simple) return simple;

  const parent = get(element, "parentElement");
  if (!parent && !root.host) return ":root";
  return `${parent ? selectorWithin(root, parent) : ":host"}>:nth-child(${childPosition(element)})`;
}

// Returns a short selector that matches only `element`, starting from the top of the page.
function selectorOf(element) {
  const root = invoke(element, "getRootNode");
  const outer = root.host ? selectorOf(root.host) : request.frame;
  return (outer ? outer + ENTER : "") + selectorWithin(root, element);
}

// Splits a selector at each `>>>` that is neither quoted nor escaped.
function splitSelector(selector) {
  const parts = [""];
  for (const [token] of selector.matchAll(/\\.|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|>>>|./gs)) {
    if (token === ">>>") parts.push("");
    else parts[parts.length - 1] += token;
  }
  return parts;
}

function queryAll(scopes, css) {
  try {
    return scopes.flatMap(scope => [...scope.querySelectorAll(css)]);
  } catch {
    throw { invalid: `\`${shortText(css)}\` is no CSS selector. Inspect the page for one.` };
  }
}

// Returns the elements of this document that `selector` matches, and the frames in which the search
// goes on, each with the selector to use there.
//
// A part that matches nothing is looked for in the shadow trees and frames below. A frame of another
// origin is entered only if the selector names it, so that nothing is typed into it by accident.
function resolve(selector) {
  const parts = splitSelector(selector);
  const frames = [];
  let scopes = [document];
  let matches = [];

  for (const [index, part] of parts.entries()) {
    matches = queryAll(scopes, part);
    if (!matches.length) {
      const roots = scopes.flatMap(shadowRootsIn);
      matches = queryAll(roots, part);
      const own = matches.length ? [] : queryAll([...scopes, ...roots], "iframe, frame").filter(frame => frame.contentDocument);
      for (const element of own) frames.push({ element, selector: parts.slice(index).join(">>>") });
    }
    if (index < parts.length - 1) {
      for (const element of matches.filter(isFrame)) frames.push({ element, selector: parts.slice(index + 1).join(">>>") });
      scopes = matches.map(shadowOf).filter(Boolean);
    }
  }
  return { matches, frames: frames.filter(frame => isVisible(frame.element)) };
}
