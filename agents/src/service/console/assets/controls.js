// The controls that choose what a page shows, and the dialog that asks before something is done.

import { button, h, setText } from "./dom.js";

/** The choices that the address has after its `?`, so that a link or a reload shows the same. */
export const choices = {
  read: () => Object.fromEntries(new URLSearchParams(location.hash.split("?")[1])),
  write(values) {
    const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
    history.replaceState(
      null,
      "",
      `${location.hash.split("?")[0]}${query.size ? "?" : ""}${query}`,
    );
  },
};

/** A row of buttons, of which one is pressed. `options` has pairs of a value and its content. */
export function segments(selector, label, options, chosen, onChoose) {
  const buttons = options.map(([value, ...content]) => {
    const onclick = () => {
      press(value);
      onChoose(value);
    };
    return h("button", { type: "button", value, onclick }, ...content);
  });
  const press = (value) => buttons.forEach((each) => (each.ariaPressed = each.value === value));
  press(chosen);
  return h(selector, { role: "group", "aria-label": label }, ...buttons);
}

/** A list of names to choose one from. Its first option, `all`, stands for every name. */
export class Picker {
  #names = new Set();
  #all;

  constructor(label, all, chosen, onChoose) {
    this.#all = all;
    const onchange = () => onChoose(this.element.value);
    this.element = h("select", { "aria-label": label, onchange });
    this.add([chosen]);
    this.element.value = chosen ?? "";
  }

  add(names) {
    const known = this.#names.size;
    for (const name of names) if (name) this.#names.add(name);
    if (this.#names.size === known && this.element.length) return;
    const { value } = this.element;
    const options = [...this.#names].sort().map((name) => new Option(name, name));
    this.element.replaceChildren(new Option(this.#all, ""), ...options);
    this.element.value = value;
  }
}

/** Shows a dialog that closes once `act` has succeeded, and otherwise shows its error. */
export function ask({ title, content, action, isDangerous, act }) {
  const error = h("p.error-text", { role: "alert" });
  const cancel = button("", () => dialog.close(), "Cancel");
  const submit = h(`button.button${isDangerous ? ".danger" : ".primary"}`, action);
  const onsubmit = async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = true;
    await act().then(
      () => dialog.close(),
      ({ message }) => setText(error, message),
    );
    submit.ariaDisabled = null;
  };
  const actions = h("div.actions", cancel, submit);
  const form = h("form", { onsubmit }, h("h2", title), ...content, error, actions);
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
