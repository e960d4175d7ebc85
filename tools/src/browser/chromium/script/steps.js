// Prepares and completes the steps on `memory.target`. The host sends the mouse and key events.

const SCROLL_FRACTION = 0.8;

function target() {
  if (!memory.target || !get(memory.target, "isConnected")) throw { unusable: "The element has left the page." };
  return memory.target;
}

function fire(element, type) {
  invoke(element, "dispatchEvent", new Event(type, { bubbles: true, composed: type === "input" }));
}

// ---- The mouse ----

function boxesOf(element) {
  const boxes = invoke(element, "getClientRects");
  if (boxes.length) return boxes;
  const range = new Range();
  range.selectNodeContents(element);
  return range.getClientRects();
}

// Returns the element that would get a click at `point` in place of `element`, or null if none would.
function obstacleAt(point, element) {
  const stack = invoke(element, "getRootNode").elementsFromPoint(...point);
  if (!stack.length) throw covered(null);
  if ([...selfAndAncestors(stack[0])].includes(element)) return null;
  // A text counts as an element around it if it is shown in a slot, or if its parent has no box.
  const isOwnText = shadowOf(stack[0]) && stack.includes(element) || getComputedStyle(element).display === "contents";
  return isOwnText && [...selfAndAncestors(element)].includes(stack[0]) ? null : stack[0];
}

function covered(obstacle) {
  return { unusable: obstacle ? `The element is covered by \`${shortText(selectorOf(obstacle))}\`.` : "The element is out of view." };
}

// Scrolls the target into view, and returns a point of this frame at which the mouse reaches it.
function aim() {
  let obstacle;
  // The labels are tried too, because a styled checkbox is often hidden behind its label.
  for (const surface of [target(), ...get(target(), "labels") ?? []]) {
    // Scrolling only if it is needed keeps the mouse on a menu that a hover has opened.
    for (const block of ["nearest", "center"]) {
      invoke(surface, "scrollIntoView", { block, inline: block, behavior: "instant" });
      // The middle of an open tree item or menu is one of its own items.
      const nested = invoke(surface, "querySelector", "[role=group], [role=menu]")?.getBoundingClientRect();
      for (const box of boxesOf(surface)) {
        const bottom = roleOf(surface) && nested?.top > box.top ? Math.min(nested.top, box.bottom) : box.bottom;
        const [left, right] = [Math.max(box.left, 0), Math.min(box.right, innerWidth)];
        const [top, end] = [Math.max(box.top, 0), Math.min(bottom, innerHeight)];
        if (left >= right || top >= end) continue;

        const point = [(left + right) / 2, (top + end) / 2];
        obstacle = obstacleAt(point, surface);
        memory.surface = surface;
        if (!obstacle) return point;
      }
    }
  }
  throw covered(obstacle);
}

// Converts a point of one of this document's frames into a point of this document, and scrolls it
// into view. A frame of another origin cannot scroll its parent itself.
function leaveFrame({ index, point: [x, y] }) {
  const frame = memory.frames[index];
  const style = getComputedStyle(frame);
  const convert = () => {
    const box = frame.getBoundingClientRect();
    return [
      box.left + (frame.clientLeft + parseFloat(style.paddingLeft) + x) * box.width / frame.offsetWidth,
      box.top + (frame.clientTop + parseFloat(style.paddingTop) + y) * box.height / frame.offsetHeight,
    ];
  };
  const topmost = () => frame.getRootNode().elementFromPoint(...convert());

  if (topmost() !== frame) frame.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
  // The frame may be larger than the pane or the window that shows it.
  for (const pane of [...selfAndAncestors(frame), document.scrollingElement].filter(Boolean)) {
    if (topmost() === frame) break;
    const box = pane === document.scrollingElement ? new DOMRect(0, 0, innerWidth, innerHeight) : invoke(pane, "getBoundingClientRect");
    const [left, top] = convert();
    invoke(pane, "scrollBy", { left: left - box.x - box.width / 2, top: top - box.y - box.height / 2, behavior: "instant" });
  }
  if (topmost() !== frame) throw covered(topmost());
  return convert();
}

// ---- Fields ----

function takesKeys(element) {
  return get(element, "isContentEditable") || get(element, "localName") === "textarea" ||
    (get(element, "localName") === "input" && /^(text|search|email|url|tel|password|number)$/.test(element.type));
}

// Returns the field that the target stands for: a label's field, or the only one in a component.
function fieldOf(element) {
  const isField = element => takesKeys(element) || invoke(element, "matches", "input, select");
  if (isField(element)) return element;
  if (get(element, "localName") === "label" && element.control) return element.control;
  if (!shadowOf(element) && !roleOf(element)) return element;
  const inner = [...walk(element)].filter(inner => isField(inner) && isControl(inner) && isVisible(inner));
  return inner.length === 1 ? inner[0] : element;
}

function focus(element) {
  invoke(element, "focus");
  const focused = invoke(element, "getRootNode").activeElement;
  const isInEditor = get(element, "isContentEditable") && focused?.contains(element);
  if (focused !== element && !isInEditor) throw { unusable: "The element takes no keys." };
}

function findOption(select, value) {
  const options = [...select.options].filter(option => !option.matches(":disabled"));
  const option = options.find(option => option.value === value) ??
    options.find(option => shortText(option.label) === shortText(value));
  if (option) return option;
  throw { unusable: `There is no such option. Pick one of: ${shortText(options.map(option => option.label).join(", "))}` };
}

// Checks that the target takes `value`, and changes nothing but the focus. Returns an `Entry`.
function prepareField({ value }) {
  const field = memory.target = fieldOf(target());
  const tag = get(field, "localName");
  const kind = tag === "input" ? field.type : tag;
  if (isDisabled(field)) throw { unusable: "The field is disabled." };
  if (isReadOnly(field)) throw { unusable: "The field is read-only." };

  const hasFormat = /^(number|range|date|time|datetime-local|month|week|color)$/.test(kind);
  // A field silently discards a value of the wrong format, so try it on a spare one first.
  if (hasFormat && value && !Object.assign(document.createElement("input"), { type: kind, value }).value) {
    throw { unusable: `That is no value for a field of type ${kind}. Write numbers as 1.5, and dates as 2030-12-31.` };
  }

  if (takesKeys(field) || /^(textbox|searchbox)$/.test(roleOf(field))) {
    focus(field);
    if (/^(input|textarea)$/.test(tag)) field.select();
    else getSelection().selectAllChildren(field);
    return tag === "input" ? "line" : "lines";
  }
  if (tag === "select") findOption(field, value);
  if (tag === "select" || hasFormat) return "direct";
  if (/^(slider|spinbutton)$/.test(roleOf(field))) {
    if (!value.trim() || !Number.isFinite(Number(value))) throw { unusable: "The element takes a number, such as 1.5." };
    focus(field);
    return "arrows";
  }
  const remedy = kind === "file" ? "Upload a file to it." : "Click it, or pick a field.";
  throw { unusable: `This ${shortText(kindOf(field))} element takes no text. ${remedy}` };
}

function setDirectly({ value }) {
  const field = target();
  if (field.localName === "select") field.selectedIndex = findOption(field, value).index;
  else field.value = value;
  fire(field, "input");
}

// Replaces the selected content of the target. The browser's own insertion is not used, because its
// time grows with the square of the number of lines.
function paste({ text }) {
  const field = target();
  if (/^(input|textarea)$/.test(field.localName)) {
    field.value = field.maxLength < 0 ? text : text.slice(0, field.maxLength);
    return fire(field, "input");
  }

  // An editor that keeps its own model of the text takes the paste, and cancels it.
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  const event = new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true, composed: true });
  if (!field.dispatchEvent(event) || !field.isContentEditable) return;
  field.innerText = text;
  fire(field, "input");
}

// Reports the change as leaving the field would, but keeps the focus, and so any list of suggestions.
// Returns a note if the page has not taken the value as it was given.
function commitField({ value }) {
  const field = memory.target;
  if (!get(field, "isConnected")) return null;
  const held = field.localName === "input" && !holdsPassword(field) ? field.value : aria(field, "valuenow");
  fire(field, "change");
  return held === undefined || held === value ? null : shortText(`The field now holds: ${held}`);
}

// Returns the file field that the target stands for, in a list that is empty if there is none.
function fileField({ count }) {
  const field = fieldOf(target());
  if (!invoke(field, "matches", "input[type=file i]")) return [];
  if (isDisabled(field)) throw { unusable: "The field is disabled." };
  if (count > 1 && !field.multiple) throw { unusable: "The field takes only one file." };
  return [field];
}

// ---- Scrolling ----

function canScroll(element, isVertical) {
  const style = getComputedStyle(element);
  const [overflow, size] = isVertical ? [style.overflowY, "Height"] : [style.overflowX, "Width"];
  const isScroller = element === document.scrollingElement || /auto|scroll/.test(overflow);
  return isScroller && get(element, `scroll${size}`) > get(element, `client${size}`) + 1;
}

// Many applications never scroll as a whole, and have one large pane that does.
function mainScroller(isVertical) {
  const page = document.scrollingElement ?? document.documentElement;
  if (canScroll(page, isVertical)) return page;
  const area = element => get(element, "clientWidth") * get(element, "clientHeight");
  const panes = [...walk(document.documentElement)].filter(element => canScroll(element, isVertical));
  return panes.sort((a, b) => area(b) - area(a))[0] ?? page;
}

// Scrolls the target's pane or the page, or brings the target into view. Returns where that has led.
function scroll({ direction, has_target }) {
  const isVertical = !/left|right/.test(direction);
  const around = has_target ? [...selfAndAncestors(target())] : [];
  const pane = around.find(element => canScroll(element, isVertical)) ?? mainScroller(isVertical);
  const [side, size] = isVertical ? ["Top", "Height"] : ["Left", "Width"];
  const [shown, total] = [get(pane, `client${size}`), get(pane, `scroll${size}`)];

  if (direction) {
    const distance = /top|bottom/.test(direction) ? total : shown * SCROLL_FRACTION;
    const sign = /up|left|top/.test(direction) ? -1 : 1;
    invoke(pane, "scrollBy", { [side.toLowerCase()]: sign * distance, behavior: "instant" });
  } else {
    invoke(target(), "scrollIntoView", { block: "center", inline: "center", behavior: "instant" });
  }
  const start = Math.round(Math.abs(get(pane, `scroll${side}`)));
  return `Pixels ${start} to ${Math.min(start + shown, total)} of ${total} are in view.`;
}
