// Calls to the public API by the Connect protocol, with the session as their credential.

import { t } from "./i18n.js";

/** Where local storage keeps the half of the session's secret that is not in the cookie. */
export const CSRF_TOKEN = "reins.csrf";
const LONGEST_PAUSE = 5000;
/** A frame of a stream begins with a byte of flags and four of length. */
const PREFIX = 5;
const END_OF_STREAM = 2;
/** The code of an error that a proxy has answered with. */
const CODE_OF_STATUS = { 502: "unavailable", 503: "unavailable", 504: "unavailable" };
/** The limits that pass with time, unlike those on a request's size. */
const BUSY = ["RATE_LIMITED", "OVERLOADED", "TOO_MANY_OPEN_CALLS", "TOO_MANY_BYTES"];

/** Announces `signed-out`, `answered` after each call that succeeds, and `change` as streams break and recover. */
export const connection = new EventTarget();
const brokenStreams = new Set();

export const isInterrupted = () => brokenStreams.size > 0;

export class ApiError extends Error {
  /** Takes an error of the Connect protocol. */
  constructor({ code, message, details = [] }) {
    super(message);
    this.code = code;
    this.reason = details.find((detail) => detail.type === "google.rpc.ErrorInfo")?.debug.reason;
  }

  get isTransient() {
    return ["unavailable", "deadline_exceeded", "aborted", "canceled"].includes(this.code) || BUSY.includes(this.reason);
  }
}

export const hasSession = () => localStorage.getItem(CSRF_TOKEN) !== null;

/** Calls a method, such as `RunService/GetRun`. */
export async function call(method, request = {}, signal = undefined) {
  const attempt = () => send("POST", `../reins.v1.${method}`, JSON.stringify(request), signal);
  const response = await attempt().catch((error) => renewAfter(error).then(attempt)).catch(noticeSignOut);
  const message = await response.json().catch(lost);
  connection.dispatchEvent(new Event("answered"));
  return message;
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
  const stream = Symbol();
  const markBroken = (isBroken) => {
    if (isBroken) brokenStreams.add(stream);
    else brokenStreams.delete(stream);
    connection.dispatchEvent(new Event("change"));
  };
  signal.addEventListener("abort", () => markBroken(false));
  for (let pause = 250; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    const attempt = new AbortController();
    const stop = AbortSignal.any([signal, attempt.signal]);
    const hide = () => document.hidden && attempt.abort();
    document.addEventListener("visibilitychange", hide, { signal: stop });
    try {
      const [method, request] = open();
      const response = await send("POST", `../reins.v1.${method}`, frame(request), stop, "application/connect+json");
      // A refusal comes as the stream's first frame, so an answer alone does not show that all is well.
      setTimeout(() => stop.aborted || markBroken(false), 100);
      for await (const message of messages(response)) {
        if (receive(message)) return markBroken(false);
        pause = 250;
      }
    } catch (thrown) {
      const error = await renewAfter(thrown).catch((cause) => cause);
      signal.throwIfAborted();
      const passes = error instanceof ApiError && mayPass(error);
      markBroken(passes);
      if (error && !passes && !stop.aborted) noticeSignOut(error);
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

/**
 * Has the identity provider renew the session if `error` says that its JWT has expired, and throws
 * otherwise. All tabs take turns, since a provider may take a refresh token only once.
 */
async function renewAfter(error) {
  if (error.reason !== "CREDENTIAL_EXPIRED") throw error;
  await navigator.locks.request("reins.renewal", () => send("PUT", "session", "{}"));
}

export async function send(method, path, body, signal, type = "application/json") {
  const headers = {
    "content-type": type,
    "reins-json": "explicit",
    "x-csrf-token": localStorage.getItem(CSRF_TOKEN) ?? "",
  };
  const response = await fetch(path, { method, headers, body, signal }).catch(lost);
  if (response.ok) return response;
  const { status } = response;
  const error = await response.json().catch(() => ({}));
  if (error.code) throw new ApiError(error);
  throw new ApiError({ code: CODE_OF_STATUS[status], message: t`the server answered with HTTP status ${String(status)}` });
}

function frame(request) {
  const json = new TextEncoder().encode(JSON.stringify(request));
  const prefix = new DataView(new ArrayBuffer(PREFIX));
  prefix.setUint32(1, json.length);
  return new Blob([prefix, json]);
}

/** The messages of a stream. The error that ends it is thrown. */
async function* messages(response) {
  const reader = response.body.getReader();
  let unread = new Uint8Array();
  const take = async (length) => {
    const bytes = new Uint8Array(length);
    for (let filled = 0; filled < length; ) {
      if (unread.length === 0) unread = (await reader.read().catch(lost)).value ?? lost(new Error("cut short"));
      const part = unread.subarray(0, length - filled);
      bytes.set(part, filled);
      filled += part.length;
      unread = unread.subarray(part.length);
    }
    return bytes;
  };
  for (;;) {
    const prefix = new DataView((await take(PREFIX)).buffer);
    const message = JSON.parse(new TextDecoder().decode(await take(prefix.getUint32(1))));
    if (prefix.getUint8(0) !== END_OF_STREAM) yield message;
    else if (message.error) throw new ApiError(message.error);
    else return;
  }
}

function lost(error) {
  if (error.name === "AbortError") throw error;
  throw new ApiError({ code: "unavailable", message: t`the gateway does not answer; check your connection, and that Reins is running` });
}

function noticeSignOut(error) {
  if (error.code === "unauthenticated") endSession(error);
  throw error;
}

export function endSession(cause) {
  if (!hasSession()) return;
  localStorage.removeItem(CSRF_TOKEN);
  connection.dispatchEvent(new CustomEvent("signed-out", { detail: cause }));
}
