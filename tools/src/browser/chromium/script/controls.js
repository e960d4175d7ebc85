// Finds the controls of a page, and describes each with its label, value and state.

const MAX_ELEMENTS = request.frame ? 2000 : 20000;
const MAX_OPTIONS = 30;

const NATIVE_CONTROLS = "a[href], button, input, select, textarea, summary, iframe, frame, [onclick], " +
  "[contenteditable]:not([contenteditable=false i])";
const CONTROL_ROLES = new Set([
  "button", "checkbox", "combobox", "link", "listbox", "menuitem", "menuitemcheckbox", "menuitemradio", "option",
  "radio", "searchbox", "slider", "spinbutton", "switch", "tab", "textbox", "treeitem",
]);

// The attribute may list several roles, of which the first known one counts.
function roleOf(element) {
  return invoke(element, "getAttribute", "role")?.toLowerCase().split(/\s+/).find(role => CONTROL_ROLES.has(role));
}

function aria(element, name) {
  return invoke(element, "getAttribute", `aria-${name}`)?.trim().toLowerCase();
}

function isControl(element) {
  if (roleOf(element) || invoke(element, "matches", NATIVE_CONTROLS)) return true;
  // A script's listeners cannot be seen, so other controls are told by how they behave.
  if (!invoke(element, "matches", "[tabindex]:not([tabindex^='-'])")) return false;
  return invoke(element, "matches", "[aria-selected], [aria-expanded]") || getComputedStyle(element).cursor === "pointer";
}

function isDisabled(element) {
  if (invoke(element, "matches", ":disabled") || invoke(element, "closest", "[aria-disabled=true i], [inert]")) return true;
  const host = invoke(element, "getRootNode").host;
  return Boolean(host) && isDisabled(host);
}

function isReadOnly(element) {
  return get(element, "readOnly") === true || aria(element, "readonly") === "true";
}

// Returns the visible controls in page order. If there are too many, links are left out first.
function findControls() {
  const all = [...walk(document.documentElement)].filter(element => isControl(element) && isVisible(element));
  const isLink = element => get(element, "localName") === "a";
  const kept = new Set(limitItems([...all.filter(element => !isLink(element)), ...all.filter(isLink)], MAX_ELEMENTS));
  return all.filter(element => kept.has(element));
}

function kindOf(element) {
  const tag = get(element, "localName");
  if (isFrame(element)) return "frame";
  if (tag === "input") return holdsPassword(element) ? "password" : roleOf(element) ?? element.type;
  if (roleOf(element)) return roleOf(element);
  if (tag === "a") return "link";
  if (get(element, "isContentEditable") && invoke(element, "hasAttribute", "contenteditable")) return "textbox";
  return invoke(element, "getAttribute", "role") ?? tag;
}

// Notes the password fields and their values. A button that shows a password turns its field into a
// text field, or puts one in its place, and that must not be read either.
function rememberPasswords() {
  for (const field of queryAll(allScopes(), "input[type=password i]")) {
    memory.passwordFields.add(field);
    if (field.value) memory.passwords.add(field.value);
  }
}

function holdsPassword(input) {
  if (input.type === "password" || memory.passwordFields.has(input)) return true;
  return input.type === "text" && (
    memory.passwords.has(input.value) ||
    /pass(word|wd|phrase)/i.test(`${input.autocomplete} ${input.name} ${input.id}`) ||
    /^(disc|circle|square)$/.test(getComputedStyle(input).webkitTextSecurity)
  );
}

// The values of password and hidden fields are never read.
function valueOfInput(input) {
  if (/^(checkbox|radio)$/.test(input.type)) return input.indeterminate ? "mixed" : input.checked ? "checked" : "";
  if (input.type === "file") return [...input.files].map(file => file.name).join(", ");
  return holdsPassword(input) || /^(hidden|submit|button|reset|image)$/.test(input.type) ? "" : input.value;
}

function valueOf(element, kind) {
  const tag = get(element, "localName");
  const labelsOf = options => [...options].slice(0, MAX_OPTIONS).map(option => option.label).join(", ");

  if (tag === "input") return valueOfInput(element);
  if (tag === "textarea") return element.value;
  if (tag === "select") return `${labelsOf(element.selectedOptions)} (of: ${labelsOf(element.options)})`;
  if (isFrame(element)) return element.src;
  if (aria(element, "checked")) return { true: "checked", mixed: "mixed" }[aria(element, "checked")];
  if (/^(textbox|searchbox|combobox)$/.test(kind)) return lineOf(element);
  if (tag === "a") return element.href.baseVal ?? element.href;
  return invoke(element, "getAttribute", "aria-valuetext") ?? aria(element, "valuenow");
}

function stateOf(element) {
  const is = name => aria(element, name) === "true";
  const has = name => ![undefined, "", "false"].includes(aria(element, name));
  const details = get(element, "localName") === "summary" ? element.closest("details") : null;
  const states = {
    hidden: !isVisible(element),
    disabled: isDisabled(element),
    selected: is("selected") || get(element, "selected") === true,
    expanded: details?.open ?? is("expanded"),
    collapsed: details ? !details.open : aria(element, "expanded") === "false",
    pressed: is("pressed"),
    mixed: aria(element, "pressed") === "mixed",
    current: has("current"),
    readonly: isReadOnly(element),
    required: is("required") || get(element, "required") === true,
    invalid: has("invalid") || invoke(element, "matches", ":user-invalid"),
  };
  return Object.keys(states).filter(name => states[name]).join(", ");
}

function labelOf(element, kind) {
  const attribute = name => invoke(element, "getAttribute", name);
  const textOf = label => label && (lineOf(label) || get(label, "textContent"));
  const root = invoke(element, "getRootNode");
  const isInput = get(element, "localName") === "input";
  const holdsValue = /^(textbox|searchbox|combobox|listbox)$/.test(kind);

  // They are functions, because the later ones are costly and are rarely needed.
  const sources = [
    () => attribute("aria-labelledby")?.split(/\s+/).map(id => textOf(root.getElementById(id))).join(" "),
    () => attribute("aria-label"),
    () => textOf(get(element, "labels")?.[0]),
    () => isInput && /^(submit|button|reset)$/.test(element.type) ? element.value : "",
    () => holdsValue ? "" : lineOf(element),
    () => attribute("placeholder") ?? attribute("aria-placeholder") ?? attribute("data-placeholder"),
    () => attribute("title") ?? attribute("alt"),
    () => invoke(element, "querySelector", "img")?.alt ?? invoke(element, "querySelector", "svg title")?.textContent,
    () => root.host?.getAttribute("aria-label") ?? root.host?.getAttribute("label"),
    () => /^(link|option)$/.test(kind) ? get(element, "textContent") : "",
    () => [attribute("name"), /^(checkbox|radio)$/.test(kind) && attribute("value")].filter(Boolean).join("="),
    () => holdsValue ? lineOf(element) : "",
  ];
  for (const source of sources) {
    const label = shortText(source());
    if (label) return label;
  }
  return "";
}

// Describes `element` as an `Element`.
function describe(element) {
  const kind = kindOf(element);
  return {
    selector: selectorOf(element),
    kind: shortText(kind),
    label: labelOf(element, kind),
    value: shortText(valueOf(element, kind)),
    state: stateOf(element),
  };
}
