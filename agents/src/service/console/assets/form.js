// The form for an answer that is an object of plain fields, so that nobody has to type JSON.

import { h } from "./dom.js";
import { oneLine, parseExactly, plain } from "./format.js";
import { exact } from "./values.js";

const NUMBER = /^-?(0|[1-9]\d*)(\.\d+)?$/;
const YES_OR_NO = [
  [true, "Yes"],
  [false, "No"],
];

/** Returns the form's `element` and a function that reads it, or nothing if a field needs JSON. */
export function formFor(schema) {
  const fields = Object.entries(schema?.properties ?? {}).map(([name, field]) => {
    const control = controlFor(field ?? {});
    return control && { name, field, ...control };
  });
  if (!fields.length || !fields.every(Boolean)) return;

  const row = ({ name, field, element }) => {
    const title = plain(field.title ?? name);
    const label = schema.required?.includes(name) ? title : `${title} (optional)`;
    element.ariaLabel = label;
    const description = field.description && exact("span.note", plain(field.description));
    return h("div", exact("span", label), element, description);
  };
  const read = () => Object.fromEntries(fields.map(({ name, read }) => [name, read()]));
  return { element: h("div.form", ...fields.map(row)), read };
}

/** Returns a field's control. Its `read` gives `undefined` for a field that is left empty. */
function controlFor(field) {
  if (field.type === "array") return checkboxes(choicesOf(field.items ?? {}), field.default);
  if (field.type === "boolean") return select(YES_OR_NO, field.default);
  if (!["string", "number", "integer"].includes(field.type)) return;
  const choices = choicesOf(field);
  if (choices.length) return select(choices, field.default);

  const isText = field.type === "string";
  const element = h("input", { placeholder: isText ? (field.format ?? "") : "A number" });
  element.value = field.default ?? "";
  // Other text for a number is sent as it is, and the session says what is wrong with it.
  const parse = (text) => (!isText && NUMBER.test(text) ? parseExactly(text) : text);
  return { element, read: () => (element.value ? parse(element.value) : undefined) };
}

/** Returns the values that a schema lists, with their titles, in any of the ways that MCP has. */
function choicesOf({ enum: values, enumNames, oneOf, anyOf }) {
  const options =
    values?.map((value, index) => ({ const: value, title: enumNames?.[index] })) ?? oneOf ?? anyOf;
  if (!options?.every((option) => option.const !== undefined)) return [];
  return options.map((option) => [option.const, oneLine(plain(option.title ?? option.const))]);
}

function select(choices, initial) {
  const element = h("select", h("option"), ...choices.map(([, title]) => h("option", title)));
  element.selectedIndex = choices.findIndex(([value]) => value === initial) + 1;
  return { element, read: () => choices[element.selectedIndex - 1]?.[0] };
}

function checkboxes(choices, initial) {
  if (!choices.length) return;
  const boxes = choices.map(([value]) => {
    const box = h("input", { type: "checkbox" });
    box.checked = Array.isArray(initial) && initial.includes(value);
    return box;
  });
  const labels = choices.map(([, title], index) => h("label", boxes[index], title));
  const read = () => {
    const chosen = choices.filter((_, index) => boxes[index].checked).map(([value]) => value);
    // Leaving the field out would give it its default.
    return chosen.length || initial ? chosen : undefined;
  };
  return { element: h("div", { role: "group" }, ...labels), read };
}
