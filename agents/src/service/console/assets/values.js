// Shows what goes into a call and what comes out: arguments, diffs and images.

import { h } from "./dom.js";
import { counted, fields, plain, splitAtHidden } from "./format.js";

const IMAGE = /^data:image\/(png|jpeg|gif|webp);base64,/;
/** Beyond this many pieces, a text is shown whole but without colours. */
const PIECES = 4000;

/** Shows a text with each invisible or reordering character as a marked escape. */
export function exact(selector, text) {
  const pieces = splitAtHidden(text);
  if (pieces.length > PIECES) return h(selector, pieces.join(""));
  return h(selector, ...pieces.map((piece, index) => (index % 2 ? h("mark", piece) : piece)));
}

/** With `foldsLong`, long values are folded, since a preview shows them better. */
export function argumentList(values, foldsLong = false) {
  const list = h("dl.arguments");
  for (const [name, value] of fields(values)) {
    const text = plain(value);
    const lines = text.replace(/\n$/, "").split("\n").length;
    let shown = exact("pre", text);
    // The line count reveals text that blank lines push out of sight.
    if (lines > 3 || (foldsLong && (lines > 1 || text.length > 160))) {
      const size = h("summary", counted(lines, "line"));
      shown = h("details", foldsLong ? {} : { open: "" }, size, shown);
    }
    list.append(h("div", exact("dt", name), h("dd", shown)));
  }
  return list;
}

export function diff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  if (lines.length > PIECES) return h("div.diff", exact("div", text));
  const kinds = { "+": ".added", "-": ".removed", "@": ".place-in-file" };
  const hasHead = !text.startsWith("@@");
  const isHead = (line, index) => hasHead && index < 2 && /^(---|\+\+\+) /.test(line);
  const kind = (line, index) => kinds[isHead(line, index) ? "@" : line[0]] ?? "";
  return h(
    "div.diff",
    ...lines.map((line, index) => exact(`div${kind(line, index)}`, line || " ")),
  );
}

export function pictures(urls = [], alt) {
  const images = urls.filter((url) => IMAGE.test(url)).map((src) => h("img", { src, alt }));
  return images.length > 0 && h("div.pictures", ...images);
}
