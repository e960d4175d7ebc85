// Reads or uses the page. `request` is a `Query` or a `Step`, and the result is an `Answer`.
function (request) {
  const MAX_TEXT = 16e6, MAX_ELEMENTS = 2000, MAX_MATCHES = 20, MAX_CONTEXT = 4000, MAX_SHORT = 2000, MAX_CELL = 500;
  const CONTROLS = "a[href], button, input, select, textarea, summary, [contenteditable], [onclick], " +
    "[role=button], [role=link], [role=tab], [role=menuitem], [role=checkbox], [role=option], iframe, frame";
  let isCut = false;

  // A form's fields hide its own properties of the same name, such as `id`.
  const get = (element, name) => Reflect.get(HTMLFormElement.prototype.isPrototypeOf(element) ? HTMLFormElement.prototype : element, name, element);
  const use = (element, name, ...args) => get(element, name).apply(element, args);
  const short = text => String(text ?? "").slice(0, MAX_SHORT).replace(/\s+/g, " ").trim().toWellFormed();
  const long = text => ((isCut ||= text.length > MAX_TEXT), text.slice(0, MAX_TEXT).toWellFormed());
  const first = (items, count) => ((isCut ||= items.length > count), items.slice(0, count));
  const isVisible = element => use(element, "checkVisibility", { visibilityProperty: true }) ||
    [...get(element, "labels") ?? []].some(label => label.checkVisibility());

  // Looking each up anew would take quadratic time on a long page.
  const counts = new Map(), positions = new Map();
  function isUnique(selector) {
    if (!counts.has(selector)) counts.set(selector, document.querySelectorAll(selector).length);
    return counts.get(selector) === 1;
  }
  function position(element, parent) {
    if (!positions.has(element)) [...get(parent, "children")].forEach((child, at) => positions.set(child, at + 1));
    return positions.get(element);
  }
  function selectorOf(element) {
    const tag = CSS.escape(get(element, "localName")), parent = get(element, "parentElement");
    const [id, name] = ["id", "name"].map(key => use(element, "getAttribute", key));
    const own = [id && `#${CSS.escape(id)}`, name && `${tag}[name=${CSS.escape(name)}]`, tag]
      .find(selector => selector && selector.length < 100 && isUnique(selector));
    return own ?? (parent ? `${selectorOf(parent)}>:nth-child(${position(element, parent)})` : ":root");
  }

  // Any run of these becomes one line break, or else one space.
  const BREAK = "\0", SPACE = "\x01";
  const joined = (text, lineBreak) => text.replace(/[\0\x01]+/g, (run, at) =>
    at === 0 || at + run.length === text.length ? "" : run.includes(BREAK) ? lineBreak : " ");

  // Unlike `innerText`, it keeps a table's row on one line, and it has what is in shadow trees, in
  // frames of the same origin, and in parts that are laid out only when they are scrolled to.
  function shown(element) {
    const style = getComputedStyle(element), tag = get(element, "localName"), { display } = style;
    if (display !== "contents" && !use(element, "checkVisibility")) return null;
    if (tag === "br" || style.contentVisibility === "hidden") return BREAK;
    if (/^(input|textarea|select|video|audio|canvas)$/.test(tag)) return SPACE;
    if (/^i?frame$/.test(tag)) {
      const root = element.contentDocument?.documentElement;
      return BREAK + (root && shown(root) || "") + BREAK;
    }
    if (display === "table-row" && get(element, "childElementCount")) {
      const cells = [...get(element, "children")].map(shown).filter(cell => cell !== null);
      // A cell with much in it is there for the layout.
      return BREAK + cells.map(cell => joined(cell, cell.length < MAX_CELL && !cell.includes("\t") ? " " : "\n")).join("\t") + BREAK;
    }
    const slotted = tag === "slot" && element.assignedNodes?.() || [];
    const hasText = style.visibility === "visible" && !(tag === "details" && !element.open);
    const keepsSpace = /^(pre|break)/.test(style.whiteSpace);
    let text = "";
    for (const node of slotted.length ? slotted : get(get(element, "shadowRoot") ?? element, "childNodes")) {
      const type = get(node, "nodeType");
      if (type === Node.ELEMENT_NODE) text += shown(node) ?? "";
      else if (type !== Node.TEXT_NODE || !hasText) continue;
      else text += keepsSpace ? node.data : node.data.replace(/[ \t\r\n]{2,}|[\t\r\n]/g, " ").replace(/^ | $/g, SPACE);
    }
    const edge = tag === "button" ? SPACE : /^(inline|contents|ruby|math)/.test(display) ? "" : BREAK;
    return edge + text + edge;
  }

  // For a text file that names no encoding, the browser never guesses UTF-8.
  function redecoded(text) {
    if (document.characterSet !== "windows-1252" || /html|xml/.test(document.contentType)) return text;
    const characters = new TextDecoder("windows-1252").decode(Uint8Array.from({ length: 256 }, (_, byte) => byte));
    try {
      return new TextDecoder("utf-8", { fatal: true }).decode(Uint8Array.from(text, character => characters.indexOf(character)));
    } catch {
      return text;
    }
  }

  // A form that the browser has refused to send looks as if nothing had been clicked.
  const complaints = () => select(":is(:user-invalid)").slice(0, 3)
    .map(field => short(`\`${selectorOf(field)}\` is not valid: ${field.validationMessage}`));

  function describe(element) {
    const tag = get(element, "localName"), attribute = name => use(element, "getAttribute", name);
    let kind = attribute("role") ?? tag, value = "", own = get(element, "innerText");
    if (tag === "a") [kind, value] = ["link", element.href.baseVal ?? element.href];
    if (/^i?frame$/.test(tag)) [kind, value] = ["frame", element.src];
    if (tag === "textarea") [value, own] = [element.value, ""];
    if (tag === "select") {
      const options = [...element.options].slice(0, 30).map(option => option.label);
      [value, own] = [`${element.selectedOptions[0]?.label ?? ""} (of: ${options.join(", ")})`, ""];
    }
    if (tag === "input") {
      kind = element.type;
      if (/^(checkbox|radio)$/.test(kind)) value = element.checked ? "checked" : "";
      else if (/^(submit|button|reset)$/.test(kind)) own = element.value;
      else if (!/^(password|hidden)$/.test(kind)) value = element.value;
    }
    const name = /^(checkbox|radio)$/.test(kind) ? [attribute("name"), attribute("value")].filter(Boolean).join("=") : attribute("name");
    if (get(element, "disabled")) kind += ", disabled";
    const named = attribute("aria-labelledby")?.split(/\s+/).map(id => document.getElementById(id)?.textContent).join(" ");
    const label = [named, attribute("aria-label"), get(element, "labels")?.[0]?.innerText, own, attribute("placeholder"),
      attribute("title"), use(element, "querySelector", "img")?.alt, tag === "a" ? element.textContent : name].map(short).find(Boolean);
    return { selector: selectorOf(element).toWellFormed(), kind: short(kind), label: label ?? "", value: short(value) };
  }

  // A copy in a document of its own loads nothing, and runs nothing.
  function html(element) {
    const copy = document.implementation.createHTMLDocument().importNode(element, true);
    for (const field of [copy, ...use(copy, "querySelectorAll", "input")]) {
      if (use(field, "matches", "input[type=password i], input[type=hidden i]")) field.removeAttribute("value");
    }
    return get(copy, "outerHTML");
  }

  function inContext(matches) {
    const found = first(matches, MAX_MATCHES);
    const contexts = new Set(found.map(element => {
      for (let level = 0; level < request.parents; level++) {
        const parent = get(element, "parentElement");
        if (!parent || get(parent, "outerHTML").length > MAX_CONTEXT) break;
        element = parent;
      }
      return element;
    }));
    const notes = matches.length === 1 ? [] : [`${matches.length} elements were found.`];
    return { notes, text: long([...contexts].map(html).join("\n\n")), elements: found.map(describe) };
  }

  function having(text) {
    const wanted = short(text).toLowerCase(), has = text => text?.replace(/\s+/g, " ").toLowerCase().includes(wanted);
    const found = [], open = [document.body ?? document.documentElement];
    for (let element; (element = open.pop());) {
      const inner = [...get(element, "children")].filter(child => has(get(child, "textContent")));
      if (!inner.length && has(get(element, "textContent"))) found.push(element);
      inner.reverse().forEach(child => open.push(child));
    }
    const isLabelled = control => ["placeholder", "aria-label", "title"].some(name => has(use(control, "getAttribute", name))) ||
      (control.type === "submit" && has(control.value));
    return [...new Set([...found, ...select(CONTROLS).filter(isLabelled)])].filter(isVisible);
  }

  function select(selector) {
    try {
      return [...document.querySelectorAll(selector)];
    } catch {
      throw { not_found: `\`${short(selector)}\` is no CSS selector. Inspect the page for one.` };
    }
  }

  function read() {
    const root = document.documentElement;
    if (!root) return {};
    switch (request.query) {
      case "summary": {
        const text = redecoded(joined(shown(root) ?? "", "\n")).trimEnd();
        const all = select(CONTROLS), isLink = element => get(element, "localName") === "a";
        const controls = [...all.filter(element => !isLink(element)), ...all.filter(isLink)].filter(isVisible);
        const notes = complaints();
        if (select("iframe, frame").some(isVisible)) notes.push("To read all of a frame, or to use it, open its URL.");
        if (document.contentType === "application/pdf") notes.push("This is a PDF file, whose text is not read.");
        return { notes, text: long(text), elements: first(controls, MAX_ELEMENTS).map(describe) };
      }
      case "html": return { text: long(html(root)) };
      case "text": return inContext(having(request.text));
      case "selector": return inContext(select(request.selector));
      default: return { notes: complaints() };
    }
  }

  function target() {
    const all = select(request.selector), visible = all.filter(isVisible), name = `\`${short(request.selector)}\``;
    if (!all.length) throw { not_found: `Nothing fits ${name}. Inspect the page for a selector.` };
    if (!visible.length) throw { unusable: `${name} is not visible.` };
    if (visible.length > 1) {
      const some = visible.slice(0, 3).map(selectorOf).join("  ");
      throw { not_found: `${visible.length} elements fit ${name}. Pick one, such as: ${short(some)}` };
    }
    if (use(visible[0], "matches", ":disabled")) throw { unusable: `${name} is disabled.` };
    return visible[0];
  }

  function click(element) {
    // What would open a new window opens here.
    const opener = use(element, "closest", "a[target], form[target]");
    if (opener && /^_(blank|new)$/i.test(use(opener, "getAttribute", "target"))) use(opener, "setAttribute", "target", "_self");
    if (get(element, "localName") === "form") return use(element, "requestSubmit"), "done";
    // A styled checkbox is often hidden behind its label.
    const surfaces = [element, ...element.labels ?? []];
    let cover;
    for (const surface of surfaces) {
      surface.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
      for (const box of surface.getClientRects()) {
        const point = [box.x + box.width / 2, box.y + box.height / 2];
        cover = document.elementFromPoint(...point);
        if (surface.contains(cover)) return { point };
      }
    }
    throw { unusable: cover ? `The element is covered by \`${short(selectorOf(cover))}\`.` : "The element is out of view." };
  }

  function set(element, value) {
    const tag = get(element, "localName"), kind = tag === "input" ? element.type : tag;
    if (element.readOnly === true) throw { unusable: "The field is read-only." };
    if (/^(text|search|email|url|tel|password|textarea)$/.test(kind) || get(element, "isContentEditable")) {
      element.focus();
      if (element.select) element.select(); else getSelection().selectAllChildren(element);
      if (!element.matches(":focus") && !get(element, "isContentEditable")) throw { unusable: "The field takes no input." };
      document.execCommand(value ? "insertText" : "delete", false, value);
    } else if (tag === "select") {
      const options = [...element.options].filter(option => !option.disabled);
      const option = options.find(option => option.value === value) ?? options.find(option => short(option.label) === short(value));
      if (!option) throw { unusable: `There is no such option. Pick one of: ${short(options.map(option => option.label).join(", "))}` };
      element.selectedIndex = option.index;
      element.dispatchEvent(new Event("input", { bubbles: true }));
    } else if (/^(number|range|date|time|datetime-local|month|week|color)$/.test(kind)) {
      const trial = Object.assign(document.createElement("input"), { type: kind, value });
      if (value && !trial.value) throw { unusable: `That is no value for a field of type ${kind}. Write numbers as 1.5, and dates as 2030-12-31.` };
      element.value = value;
      element.dispatchEvent(new Event("input", { bubbles: true }));
    } else {
      throw { unusable: `This ${short(kind)} element takes no text. Click it, or pick a field.` };
    }
    element.dispatchEvent(new Event("change", { bubbles: true }));
    return "done";
  }

  try {
    if (request.action === "click") return click(target());
    if (request.action) return set(target(), request.value);
    return { seen: { ...read(), url: location.href.slice(0, 1e5), title: short(document.title), is_cut: isCut } };
  } catch (fault) {
    if (fault instanceof Error) throw fault;
    return fault;
  }
}
