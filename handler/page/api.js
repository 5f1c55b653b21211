// The page's only network access: /api/v1, on its own origin.

/** @import { Caller, Campaign, Control, Diagnosis, FleetRow, DryRun, HistoryRow, Listing, Page, Status } from "./types.js" */

/** Long enough for a Function App's cold start. */
const PATIENCE_MS = 20_000;
/** The most that the API puts on a page. */
export const PAGE_LIMIT = 1000;
const TOKEN = "rollset-token";
const HAS_WORKED = "rollset-token-worked";
let isRefused = false;

/** Why a call gave no answer. */
export class Problem extends Error {
  /**
   * @param {number} status 0 if the server was not reached, or not heard
   * @param {string} detail
   * @param {{ signIn?: "token" | "entra", retryAfterMs?: number }} [more]
   */
  constructor(status, detail, { signIn, retryAfterMs = 0 } = {}) {
    super(detail);
    this.status = status;
    this.signIn = signIn;
    this.retryAfterMs = retryAfterMs;
  }

  /** Whether the server was heard at all. */
  get isAnswer() {
    return this.status !== 0;
  }

  /** @param {unknown} error */
  static from(error) {
    return error instanceof Problem ? error : new Problem(0, "The server does not answer.");
  }
}

/** Only pages of this origin hear it, so a new tab can have the token though it is never written to disk. */
const otherTabs = new BroadcastChannel(TOKEN);

/**
 * Keeps the token that `serve` printed, for as long as this tab lives.
 * @param {string} token
 */
export function keepToken(token) {
  // Anything else cannot go in a header, and would look like a server that is down.
  sessionStorage.setItem(TOKEN, token.replace(/[^!-~]/g, ""));
  sessionStorage.removeItem(HAS_WORKED);
}

/** What this tab has to sign in with: nothing, a token that never worked, or one that did. */
export const tokenState = () =>
  sessionStorage.getItem(TOKEN) === null
    ? "none"
    : sessionStorage.getItem(HAS_WORKED)
      ? "proven"
      : "unproven";

/**
 * Offers this tab's token to the others, and asks for theirs if it has none that is known to work.
 * @param {() => void} received
 */
export function shareToken(received) {
  otherTabs.onmessage = ({ data }) => {
    const [own, isGood] = [sessionStorage.getItem(TOKEN), !isRefused && tokenState() === "proven"];
    if (data === null && isGood) otherTabs.postMessage(own);
    if (typeof data !== "string" || isGood || data === own) return;
    keepToken(data);
    received();
  };
  otherTabs.postMessage(null);
}

/**
 * @template T
 * @param {string} route
 * @param {Record<string, string | number | null>} query
 * @param {object} [body]
 * @returns {Promise<T>}
 */
async function call(route, query, body) {
  const url = new URL(`/api/v1/${route}`, location.origin);
  for (const [name, value] of Object.entries(query))
    if (value !== null) url.searchParams.set(name, `${value}`);
  const token = sessionStorage.getItem(TOKEN);
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers: {
      ...(token && { Authorization: `Bearer ${token}` }),
      ...(body && { "Content-Type": "application/json" }),
    },
    body: body ? JSON.stringify(body) : null,
    cache: "no-store",
    redirect: "manual",
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  isRefused = response.status === 401;
  if (response.ok && token && tokenState() === "unproven") {
    sessionStorage.setItem(HAS_WORKED, "yes");
    otherTabs.postMessage(token);
  }
  if (response.ok) return response.json();

  // App Service answers for itself when a session has run out: with a redirect, or a bare 401.
  const status = response.type === "opaqueredirect" ? 401 : response.status;
  const problem = await response.json().catch(() => null);
  throw new Problem(status, problem?.detail ?? `The server answered ${status}.`, {
    signIn: status === 401 ? (problem?.sign_in ?? "entra") : undefined,
    retryAfterMs: 1000 * Number(response.headers.get("Retry-After")) || 0,
  });
}

/**
 * @template T
 * @param {string} route
 * @returns {Promise<Page<T>>}
 */
async function everyPage(route) {
  /** @type {Page<T>} */
  const all = { items: [], next: null, unreadable: [] };
  do {
    /** @type {Page<T>} */
    const page = await call(route, { limit: PAGE_LIMIT, after: all.next });
    all.items.push(...page.items);
    all.unreadable.push(...page.unreadable);
    all.next = page.next;
  } while (all.next);
  return all;
}

/** @typedef {{ target: string, run_id: string }} Aim The run that a control is for, and no other. */

export const api = {
  /** @type {() => Promise<Caller>} */
  me: () => call("me", {}),
  /** @type {() => Promise<Page<FleetRow>>} */
  fleet: () => everyPage("fleet"),
  /** @type {() => Promise<Page<Campaign>>} */
  campaigns: () => everyPage("campaigns"),
  /** @type {(target: string, run: string | null) => Promise<Status>} */
  status: (target, run) => call("status", { target, run_id: run }),
  /** @type {(target: string) => Promise<Listing>} */
  instances: (target) => call("instances", { target }),
  /** @type {(target: string, instance: string | null) => Promise<{ items: Diagnosis[] }>} */
  diagnoses: (target, instance) => call("diagnoses", { target, instance }),
  /** @type {(target: string, run: string | null, limit: number) => Promise<Page<HistoryRow>>} */
  history: (target, run, limit) => call("history", { target, run_id: run, order: "newest", limit }),
  /** @type {(action: Control, aim: Aim) => Promise<{ items: DryRun[] }>} */
  plan: (action, aim) => call("plan", {}, { action, ...aim }),
  /** @type {(control: Control, request: Aim & { request_id: string, note?: string, override?: string[], wave?: string }) => Promise<unknown>} */
  control: (control, request) => call(`controls/${control}`, {}, request),
};
