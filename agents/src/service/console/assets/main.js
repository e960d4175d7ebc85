// The entry point. It signs the user in, routes the address to a page, and handles shortcut keys.

import * as api from "./api.js";
import { button, byId, h } from "./dom.js";
import { icon } from "./icons.js";
import { InboxPage } from "./inbox.js";
import { ListPage } from "./list.js";
import { LoginsPage, offerLogins } from "./logins.js";
import { OverviewPage } from "./overview.js";
import { SessionPage } from "./session.js";
import { Sidebar } from "./sidebar.js";
import { StartPage } from "./start.js";

const THEME = "haltable theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

let user, agents, sidebar, page;

function show(screen) {
  for (const id of ["sign-in", "unreachable", "app"]) byId(id).hidden = id !== screen;
}

/** Takes a token from the address, so that it stays out of the history and of bookmarks. */
function takeToken() {
  const [, token] = location.hash.match(/^#token=(.+)/) ?? [];
  if (!token) return false;
  api.token.set(new URLSearchParams(`t=${token.replaceAll("+", "%2B")}`).get("t"));
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

function askForToken() {
  if (!byId("sign-in").hidden && !api.token.get()) return;
  byId("sign-in-error").textContent = api.token.get()
    ? "The service does not accept that token."
    : "";
  api.token.forget();
  page?.close?.();
  show("sign-in");
  byId("token").select();
  byId("token").focus();
}

async function signIn() {
  // Reloading ensures that none of the previous user's data stays in the page.
  if (user) return location.reload();
  try {
    const me = await api.me();
    agents = await api.agents();
    user = me;
  } catch ({ status, message }) {
    if (status === 401) return;
    const again = button("", signIn, "Try again");
    byId("unreachable").replaceChildren(
      icon("alert"),
      h("h2", "The console cannot start"),
      h("p", message),
      again,
    );
    show("unreachable");
    return again.focus();
  }
  byId("token").value = "";
  byId("avatar").textContent = [...user.name][0];
  const rights = [...(user.admin ? ["admin"] : []), ...user.roles];
  byId("user").replaceChildren(user.name, h("span.note.clip", rights.join(", ")));
  byId("sign-out").hidden = !api.token.get();
  show("app");
  sidebar = new Sidebar(user);
  offerLogins();
  route();
}

function pageAt(hash) {
  const [, place, id] = hash.split("?")[0].split("/");
  if (place === "sessions" && id) return new SessionPage(id, user, sidebar);
  if (place === "sessions") return new ListPage(user, agents, sidebar);
  if (place === "mcp-servers") return new LoginsPage();
  if (place === "overview") return new OverviewPage(user);
  return place === "approvals" ? new InboxPage(user, sidebar) : new StartPage(agents);
}

function route() {
  page?.close?.();
  page = pageAt(location.hash);
  byId("page").replaceChildren(page.element);
  byId("app").classList.remove("menu-open");
  sidebar.markCurrent();
  page.focus();
}

function closeMenu() {
  if (!byId("app").classList.contains("menu-open")) return;
  byId("app").classList.remove("menu-open");
  if (!byId("sidebar").offsetWidth) byId("page").focus();
}

/** Switches the theme. Choosing the system's theme makes the console follow the system again. */
function toggleTheme() {
  const system = systemIsDark.matches ? "dark" : "light";
  const theme = (localStorage.getItem(THEME) ?? system) === "dark" ? "light" : "dark";
  if (theme === system) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, theme);
  applyTheme();
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
}

/** The shortcut keys. None answers an approval, so that a stray key press cannot approve a call. */
const KEYS = {
  "/": () => page.focus(),
  "?": () => byId("shortcuts").showModal(),
  a: () => page.focusApproval?.(),
  t: () => page.focusTimeline?.(),
  i: () => byId("to-inbox").click(),
  l: () => byId("to-list").click(),
  o: () => byId("to-overview").click(),
  n: () => byId("to-new").click(),
  s: () => {
    byId("app").classList.add("menu-open");
    sidebar.focus();
  },
  Escape: closeMenu,
};

function onKey(event) {
  if (byId("app").hidden || document.querySelector("dialog[open]")) return;
  const isChord = event.ctrlKey || event.metaKey;
  const isTyping = event.target.matches("textarea, select, input:not([type=radio])");
  if (isChord && event.key === ".") page.stopRun?.();
  else if (!isChord && !event.altKey && !isTyping && KEYS[event.key]) KEYS[event.key]();
  else return;
  event.preventDefault();
}

for (const element of document.querySelectorAll("[data-icon]"))
  element.prepend(icon(element.dataset.icon));
byId("theme").onclick = toggleTheme;
byId("help").onclick = KEYS["?"];
byId("close-menu").onclick = closeMenu;
byId("sidebar").onclick = ({ target }) => {
  // A link to the current page fires no `hashchange`, so its click is handled here.
  if (!target.closest("a[aria-current]")) return;
  closeMenu();
  page.focus();
};
byId("sign-out").onclick = () => {
  api.token.forget();
  location.replace(location.pathname + location.search);
};
byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  // `fetch` would reject a header with other characters, and the service would never be asked.
  api.token.set(
    byId("token")
      .value.trim()
      .replace(/[^ -~]/g, "?"),
  );
  signIn();
};
api.access.addEventListener("refused", askForToken);
addEventListener("hashchange", () => (takeToken() ? signIn() : byId("app").hidden || route()));
addEventListener("keydown", onKey);
applyTheme();
takeToken();
signIn();
