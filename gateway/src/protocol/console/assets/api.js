// The session, and calls to the public API through the gateway's JSON bridge.

/** Where local storage keeps the half of the session's secret that is not in the cookie. */
export const CSRF_TOKEN = "reins.csrf";
const LONGEST_PAUSE = 5000;
/** The limits that pass with time, unlike those on a request's size. */
const BUSY = ["RATE_LIMITED", "OVERLOADED", "TOO_MANY_OPEN_CALLS", "TOO_MANY_BYTES"];

/** Announces `signed-out`, and `offline` and `online` as streams break and recover. */
export const connection = new EventTarget();

export class ApiError extends Error {
  /** `status` is an HTTP status, or 0 if the gateway did not answer. */
  constructor({ status, reason, message }) {
    super(message);
    this.status = status;
    this.reason = reason;
  }

  get isTransient() {
    return [0, 502, 503, 504].includes(this.status) || BUSY.includes(this.reason);
  }
}

export const hasSession = () => localStorage.getItem(CSRF_TOKEN) !== null;

/** `proof` is `{ key }` or `{ link }`. */
export async function signIn(proof) {
  const response = await send("POST", "session", proof);
  localStorage.setItem(CSRF_TOKEN, (await response.json()).csrfToken);
}

export async function signOut() {
  await send("DELETE", "session", {}).catch((error) => {
    if (error.status !== 401) throw error;
  });
  endSession();
}

/** Calls a method, such as `RunService/GetRun`. */
export async function call(method, request = {}, signal = undefined) {
  const response = await send("POST", `api/${method}`, request, signal).catch(noticeSignOut);
  return response.json().catch(lost);
}

/** The items in `field` of every page of a list. */
export async function all(method, field, request, signal) {
  const items = [];
  let pageToken = "";
  do {
    const page = await call(method, { ...request, pageSize: 1000, pageToken }, signal);
    items.push(...page[field]);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return items;
}

/**
 * Keeps a stream open until `receive` returns true. `open` gives the method and the request with
 * which to start or resume. A hidden tab lets go of its streams, since a browser has only six
 * plain HTTP connections for all of its tabs. An error is thrown unless it `mayPass`.
 */
export async function follow(open, receive, signal, mayPass = (error) => error.isTransient) {
  for (let pause = 250; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    const attempt = new AbortController();
    const stop = AbortSignal.any([signal, attempt.signal]);
    const hide = () => document.hidden && attempt.abort();
    document.addEventListener("visibilitychange", hide, { signal: stop });
    try {
      const [method, request] = open();
      const response = await send("POST", `api/${method}`, request, stop);
      connection.dispatchEvent(new Event("online"));
      for await (const { message, error } of lines(response)) {
        if (error) throw new ApiError(error);
        if (receive(message)) return;
        pause = 250;
      }
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof ApiError && mayPass(error)) connection.dispatchEvent(new Event("offline"));
      else if (!stop.aborted) noticeSignOut(error);
    } finally {
      attempt.abort();
    }
    await sleep(pause, signal);
  }
}

/** Waits for `millis`, and then for the tab to be visible. Throws once `signal` is aborted. */
export async function sleep(millis, signal) {
  await new Promise((resolve) => setTimeout(resolve, millis));
  if (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
  signal.throwIfAborted();
}

/** Lets `task` run one at a time. Requests made meanwhile are met by a single further run. */
export function coalesce(task) {
  let current = Promise.resolve();
  let queued = null;
  const start = () => {
    queued = null;
    return (current = task());
  };
  return () => (queued ??= current.then(start, start));
}

async function send(method, path, body, signal) {
  const headers = { "content-type": "application/json", "x-csrf-token": localStorage.getItem(CSRF_TOKEN) ?? "" };
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal }).catch(lost);
  if (response.ok) return response;
  const { status } = response;
  const { error } = await response.json().catch(() => ({}));
  throw new ApiError(error ?? { status, message: `the server answered with HTTP status ${status}` });
}

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(lost);
    if (done) return;
    const whole = value.split("\n");
    whole[0] = rest + whole[0];
    rest = whole.pop();
    yield* whole.map((line) => JSON.parse(line));
  }
}

function lost(error) {
  if (error.name === "AbortError") throw error;
  throw new ApiError({ status: 0, message: "the gateway does not answer; check that Reins is running" });
}

function noticeSignOut(error) {
  if (error.status === 401) endSession(error);
  throw error;
}

function endSession(cause) {
  if (!hasSession()) return;
  localStorage.removeItem(CSRF_TOKEN);
  connection.dispatchEvent(new CustomEvent("signed-out", { detail: cause }));
}
