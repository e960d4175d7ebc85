// The service's HTTP API.

const BASE = new URL("../v1/", import.meta.url);
const TOKEN_KEY = `haltable token ${BASE.pathname}`;
const ATTEMPTS = 3;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** Fires `refused` when the service wants another token. */
export const access = new EventTarget();

let clockSkew = 0;

/** The time on the service's clock, which the times of events are compared with. */
export const now = () => Date.now() + clockSkew;

/** Makes an error with an HTTP `status`, which is 0 if there was no response. */
function httpError(status, message) {
  return Object.assign(new Error(message), { status });
}

/** Parses JSON without rounding large integers, such as an id in a call's arguments. */
function parse(json) {
  return JSON.parse(json, (_, value, context) => {
    const isRounded = /^-?\d+$/.test(context?.source) && !Number.isSafeInteger(value);
    return isRounded ? JSON.rawJSON(context.source) : value;
  });
}

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

async function send(method, path, { body, headers = {}, signal } = {}) {
  if (token.get()) headers.authorization = `Bearer ${token.get()}`;
  if (body) headers["content-type"] = "application/json";
  const options = { method, headers, signal, body: JSON.stringify(body), cache: "no-store" };
  const response = await fetch(new URL(path, BASE), options).catch(() => {
    throw httpError(0, "The service cannot be reached.");
  });
  // The header counts whole seconds, so only a clock that is clearly off is corrected.
  const ahead = Date.parse(response.headers.get("date")) + 500 - Date.now();
  if (!(Math.abs(ahead - clockSkew) < 3000)) clockSkew = Math.abs(ahead) >= 3000 ? ahead : 0;
  if (response.ok) return response;
  if (response.status === 401) access.dispatchEvent(new Event("refused"));
  const { error } = await response.json().catch(() => ({}));
  throw httpError(response.status, error?.message ?? `The service answered ${response.status}.`);
}

async function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value);
  const response = await send("GET", `${path}?${new URLSearchParams(given)}`);
  return parse(await response.text());
}

const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;

export const me = () => get("me");
export const agents = async () => (await get("agents")).agents;
export const approvals = (query) => get("approvals", query);
export const overview = (query) => get("overview", query);
export const sessions = (query) => get("sessions", query);
export const session = (id) => get(sessionPath(id));
export const calls = (id) => get(`${sessionPath(id)}/calls`);
export const schedules = async (id) => (await get(`${sessionPath(id)}/schedules`)).schedules;
export const diff = (id, run) => get(`${sessionPath(id)}/runs/${encodeURIComponent(run)}/diff`);
export const create = async (agent) => (await send("POST", "sessions", { body: { agent } })).json();
export const rename = async (id, body) => (await send("PATCH", sessionPath(id), { body })).json();
export const stop = (id) => send("POST", `${sessionPath(id)}/stop`, { body: {} });
export const stopAll = async (body) => (await send("POST", "stop", { body })).json();
export const remove = (id) => send("DELETE", sessionPath(id));
export const command = (id, body) => post(`${sessionPath(id)}/commands`, body);
export const fork = async (id, body) => (await post(`${sessionPath(id)}/fork`, body)).json();

const serverPath = (name) => `mcp-servers/${encodeURIComponent(name)}`;

export const mcpServers = async () => (await get("mcp-servers")).servers;
export const startLogin = async (name, body) =>
  (await send("POST", `${serverPath(name)}/login`, { body })).json();
export const finishLogin = (name, url) =>
  send("POST", `${serverPath(name)}/callback`, { body: { url } });
export const logout = (name) => send("DELETE", `${serverPath(name)}/login`);

/** Sends a request, and retries with the same idempotency key if there is no response. */
async function post(path, body) {
  const headers = { "idempotency-key": crypto.getRandomValues(new Uint32Array(4)).join("-") };
  for (let attempt = 1; ; attempt++) {
    try {
      return await send("POST", path, { body, headers });
    } catch (error) {
      if (error.status !== 0 || attempt === ATTEMPTS) throw error;
      await sleep(400 * attempt);
    }
  }
}

/** Passes each server-sent event's `id` and `data` to `onMessage`, until the stream ends. */
async function readEvents(body, onMessage) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  let event = {};
  for (;;) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) return;
    const lines = value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      if (line.startsWith("id:")) event.id = line.slice(3).trim();
      else if (line.startsWith("data:")) event.data = line.slice(5);
      else if (!line.trim()) {
        onMessage(event);
        event = {};
      }
    }
  }
}

/** Settles when the tab is next shown or hidden, or `signal` fires. */
function visibilityChange(signal) {
  return new Promise((resolve) => {
    document.addEventListener("visibilitychange", resolve, { signal });
    signal.addEventListener("abort", resolve);
  });
}

/**
 * Follows a session's events from its start, across broken connections, until `signal` fires.
 * `onConnection` is called with an error on each disconnect, and with no argument on each connect.
 * An error that a retry cannot fix is thrown.
 *
 * A hidden tab closes its stream. A browser has only six connections to a host, and if streams
 * held them all, not even a cancel could be sent.
 */
export async function follow(id, closed, onEvent, onConnection) {
  const headers = {};
  for (let wait = 500; !closed.aborted; ) {
    const attempt = new AbortController();
    const signal = AbortSignal.any([closed, attempt.signal]);
    const change = visibilityChange(signal).then(() => attempt.abort());
    if (document.hidden) {
      await change;
      continue;
    }
    let cause = httpError(0, "The connection was lost.");
    try {
      const path = `${sessionPath(id)}/events?prompts=true`;
      const response = await send("GET", path, { headers, signal });
      onConnection();
      wait = 500;
      await readEvents(response.body, ({ id, data }) => {
        if (id) headers["last-event-id"] = id;
        if (data) onEvent(parse(data));
      });
    } catch (error) {
      if (!(error.status === 0 || error.status === 429 || error.status >= 500)) throw error;
      cause = error;
    }
    if (signal.aborted) continue;
    attempt.abort();
    onConnection(cause);
    await sleep(wait);
    wait = Math.min(2 * wait, 8000);
  }
}
