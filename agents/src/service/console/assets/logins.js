// The page on which a user signs in to MCP servers.

import * as api from "./api.js";
import { button, byId, empty, h, header, keepingFocus } from "./dom.js";

const PAGE = "#/mcp-servers";
const HERE = location.origin + location.pathname;
/** Holds the server's name while this tab is away on the page of consent. */
const PENDING = `haltable login ${location.pathname}`;
/** A provider sends a browser back only over HTTPS or to localhost. */
const REDIRECT = isSecureContext ? HERE : "http://localhost/callback";

/** The server's name and the address, if a provider has just sent this tab back. */
let answer;

/** A service that was built without MCP has no such route. */
const serversOrNone = () => api.mcpServers().catch(() => []);

/** Shows the link to the page if there are servers, and goes there if a sign-in has come back. */
export async function offerLogins() {
  const name = sessionStorage.getItem(PENDING);
  sessionStorage.removeItem(PENDING);
  if (name !== null && new URLSearchParams(location.search).has("state")) {
    answer = { name, url: location.href };
    history.replaceState(null, "", location.pathname + PAGE);
  }
  byId("to-logins").hidden = !(await serversOrNone()).length;
}

/** Returns a banner, which is shown if some tools are missing for lack of a sign-in. */
export function loginReminder() {
  const banner = h("p.banner", { role: "status" });
  serversOrNone().then((servers) => {
    const missing = servers.filter((server) => server.login_required && !server.signed_in);
    if (!missing.length) return;
    const names = missing.map(({ name }) => name).join(", ");
    banner.append(h("a", { href: PAGE }, "Sign in"), ` to use the tools of ${names}.`);
  });
  return banner;
}

export class LoginsPage {
  #list = h("div.column.logins", { tabindex: -1 });
  #banner = h("p.banner", { role: "alert" });
  element = h(
    "div.page",
    header(h("h1", "MCP servers")),
    this.#banner,
    h("div.scroll", this.#list),
  );

  constructor() {
    const returned = answer;
    answer = undefined;
    this.#change(() => returned && api.finishLogin(returned.name, returned.url));
    document.title = "MCP servers · haltable";
  }

  focus() {
    this.#list.focus();
  }

  /** Runs `work`, and shows why it failed, if it does. */
  async #attempt(work) {
    try {
      await work();
    } catch (error) {
      this.#banner.textContent = error.message;
    }
  }

  /** Makes a request, and then shows the servers as they are. */
  async #change(request) {
    this.#banner.textContent = "";
    await this.#attempt(request);
    await this.#attempt(async () => {
      const rows = (await api.mcpServers()).map((server) => this.#row(server));
      if (!rows.length) rows.push(empty("plug", "No servers", "No MCP server takes a sign-in."));
      keepingFocus(() => this.#list.replaceChildren(...rows));
    });
  }

  #row({ name, signed_in: isSignedIn, login_required: isRequired }) {
    let note = isRequired ? "Sign in to use its tools." : "Sign in only if its tools ask you to.";
    if (isSignedIn) note = "You are signed in. New sessions have its tools.";
    const step = h("div");
    const signIn = () => this.#attempt(() => this.#start(name, step));
    const signOut = () => this.#change(() => api.logout(name));
    const actions = h(
      "div.actions",
      button(".log-in", signIn, isSignedIn ? "Sign in again" : "Sign in"),
      isSignedIn && button(".log-out", signOut, "Sign out"),
    );
    return h("section", h("h2.clip", name), h("p.note", note), actions, step);
  }

  /** Leaves for the page of consent. If that cannot lead back here, `step` asks for its answer. */
  async #start(name, step) {
    const { authorization_url: url } = await api.startLogin(name, { redirect_uri: REDIRECT });
    if (new URL(url).searchParams.get("redirect_uri") === HERE) {
      sessionStorage.setItem(PENDING, name);
      return location.assign(url);
    }
    const link = h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Give your consent");
    const field = h("input", { "aria-label": "The address", autocomplete: "off" });
    const finish = () => this.#change(() => api.finishLogin(name, field.value));
    step.replaceChildren(
      h("p", link, ", and paste the address that you are sent to, even if it shows an error."),
      h("div.actions", field, button(".primary", finish, "Finish")),
    );
  }
}
