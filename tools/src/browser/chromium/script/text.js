// Reads the visible text.

const MAX_CELL = 500;

// These mark the boundaries between pieces of text until `collapseMarkers` resolves them.
const BREAK = "\0";
const SPACE = "\x01";
// This marks where the host puts the text of a frame.
const FRAME = "\x02";

// Turns each run of markers into one `lineBreak` if it has a BREAK, and otherwise into one space.
function collapseMarkers(text, lineBreak) {
  return text.replace(/[\0\x01]+/g, (run, index) => {
    if (index === 0 || index + run.length === text.length) return "";
    return run.includes(BREAK) ? lineBreak : " ";
  });
}

// Returns the text of `element` with markers, or null if it is hidden. Unlike `innerText`, this
// keeps a table row on one line, and includes shadow trees and parts that are laid out only when
// they are scrolled to. `substitute` may return a text to use in place of an element inside.
function visibleText(element, substitute) {
  const style = getComputedStyle(element);
  const display = style.display;
  const tag = get(element, "localName");
  const textOfChild = child => substitute(child) ?? visibleText(child, substitute);

  if (display !== "contents" && !invoke(element, "checkVisibility")) return null;
  if (tag === "br" || isFrame(element) || style.contentVisibility === "hidden") return BREAK;
  if (/^(input|textarea|select|video|audio|canvas)$/.test(tag)) return SPACE;
  if (display === "table-row" && get(element, "childElementCount") && !shadowOf(element)) {
    const cells = [...get(element, "children")].map(textOfChild).filter(cell => cell !== null);
    // A cell with much content is there only for layout, so it keeps its line breaks.
    const lineBreakIn = cell => cell.length < MAX_CELL && !cell.includes("\t") ? " " : "\n";
    return BREAK + cells.map(cell => collapseMarkers(cell, lineBreakIn(cell))).join("\t") + BREAK;
  }

  const showsText = style.visibility === "visible" && !(tag === "details" && !element.open);
  const keepsSpace = /^(pre|break)/.test(style.whiteSpace);
  let text = "";
  for (const node of childrenOf(element)) {
    const type = get(node, "nodeType");
    if (type === Node.ELEMENT_NODE) {
      text += textOfChild(node) ?? "";
    } else if (type === Node.TEXT_NODE && showsText) {
      const data = node.data.replaceAll(FRAME, "");
      text += keepsSpace ? data : data.replace(/[ \t\r\n]{2,}|[\t\r\n]/g, " ").replace(/^ | $/g, SPACE);
    }
  }

  const edge = tag === "button" ? SPACE : /^(inline|contents|ruby|math)/.test(display) ? "" : BREAK;
  return edge + text + edge;
}

// Returns the text of `element` on one line, without the menus and groups that are nested in it.
function lineOf(element) {
  const skipNested = child => /^(group|menu|listbox)$/.test(invoke(child, "getAttribute", "role")) ? SPACE : null;
  return collapseMarkers(visibleText(element, skipNested) ?? "", " ");
}

// Returns the text of the document, and the frames whose places are marked in it.
function documentText() {
  const frames = [];
  const markFrame = element => {
    if (!isFrame(element) || !isVisible(element)) return null;
    frames.push({ element });
    return BREAK + FRAME + BREAK;
  };
  const text = collapseMarkers(visibleText(document.documentElement, markFrame) ?? "", "\n");
  return { text: limitText(redecodeAsUtf8(text).trimEnd()), frames };
}

// Decodes a text file again as UTF-8, which the browser never guesses if no encoding is declared.
function redecodeAsUtf8(text) {
  if (document.characterSet !== "windows-1252" || /html|xml/.test(document.contentType)) return text;
  const characters = new TextDecoder("windows-1252").decode(Uint8Array.from({ length: 256 }, (_, byte) => byte));
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(Uint8Array.from(text, character => characters.indexOf(character)));
  } catch {
    return text;
  }
}
