// Formats states, ids and times for display.

/** @import { CheckState, Health, InstanceState, MemberState, Retreat, RunState, StageState } from "./types.js" */

/**
 * @typedef {"good" | "busy" | "held" | "bad" | "idle"} Tone
 * @typedef {{ label: string, tone: Tone, shape: string }} Look
 */

/** @type {Record<RunState | Retreat | MemberState | InstanceState | StageState | CheckState | Health["condition"], [label: string, tone: Tone, shape: string]>} */
const LOOKS = {
  queued: ["Queued", "idle", "ring"],
  running: ["Running", "busy", "turn"],
  paused: ["Paused", "held", "pause"],
  awaiting_approval: ["Awaiting approval", "held", "person"],
  succeeded: ["Succeeded", "good", "tick"],
  failed: ["Failed", "bad", "cross"],
  halted: ["Halted", "bad", "alert"],
  cancelled: ["Cancelled", "idle", "stop"],
  cancelling: ["Cancelling", "busy", "stop"],
  rolling_back: ["Rolling back", "busy", "back"],
  rolled_back: ["Rolled back", "idle", "back"],
  superseded: ["Superseded", "idle", "skip"],
  pending: ["Pending", "idle", "ring"],
  blocked: ["Blocked", "idle", "stop"],
  skipped: ["Skipped", "held", "skip"],
  current: ["Untouched", "idle", "dot"],
  draining: ["Draining", "busy", "down"],
  updating: ["Updating", "busy", "up"],
  reimaging: ["Reimaging", "busy", "turn"],
  recovering: ["Checking health", "busy", "pulse"],
  done: ["Updated", "good", "tick"],
  rolling: ["Rolling", "busy", "turn"],
  baking: ["Baking", "busy", "pulse"],
  passed: ["Passed", "good", "tick"],
  stopped: ["Stopped", "held", "stop"],
  waiting: ["Waiting", "busy", "pulse"],
  no_answer: ["No answer", "held", "alert"],
  inconclusive: ["Inconclusive", "idle", "dot"],
  timed_out: ["Timed out", "bad", "alert"],
  healthy: ["Healthy", "good", "tick"],
  degraded: ["Degraded", "held", "alert"],
  down: ["Down", "bad", "cross"],
  deleted: ["Deleted", "idle", "cross"],
  overridden: ["Overridden", "held", "person"],
};

/** @type {InstanceState[]} In the order of the legend. */
export const INSTANCE_STATES = [
  "done",
  "recovering",
  "reimaging",
  "updating",
  "draining",
  "pending",
  "failed",
  "skipped",
  "current",
];

/**
 * A state that only a newer server knows is shown by its name.
 * @param {keyof LOOKS} state
 * @returns {Look}
 */
export function lookOf(state) {
  const [label, tone, shape] = LOOKS[state] ?? [sentence(state), "idle", "dot"];
  return { label, tone, shape };
}

/** @param {RunState} state */
export const isMoving = (state) => state === "running" || state === "queued";

/**
 * A run that is running may be on its way back, or to a stop.
 * @param {{ state: RunState, direction?: Retreat | null }} run
 */
export const lookOfRun = ({ state, direction }) =>
  lookOf(state === "running" && direction ? direction : state);

/** A request that has failed has changed no instance, and nothing ever ends its failure but another request. */
const FAILURE_MATTERS_MS = 86_400_000;

/** @param {{ state: RunState, ended_at: string | null }} run */
export const needsPerson = ({ state, ended_at }) =>
  state === "failed"
    ? Date.now() - Date.parse(ended_at ?? "") < FAILURE_MATTERS_MS
    : state === "halted" || state === "awaiting_approval" || state === "paused";

/** @param {Health} health */
export function census({ serving, down, stopped, unreported }) {
  const off = stopped > 0 ? `, ${stopped} stopped` : "";
  const well = unreported ? "running" : "serving";
  return serving + down === 0 ? `none running${off}` : `${serving} of ${serving + down} ${well}${off}`;
}

/** Three of the hourly checks have been missed, or the set has none. */
const STALE_MS = 3 * 3600 * 1000;

/**
 * Green is only for instances that have lately said that they are well.
 * @param {Health} health
 * @returns {Look}
 */
export function lookOfHealth({ condition, serving, unreported, checked_at }) {
  if (condition !== "healthy") return lookOf(condition);
  if (serving === 0) return { label: "Nothing runs", tone: "idle", shape: "stop" };
  const isStale = Date.now() - Date.parse(checked_at) > STALE_MS;
  return isStale || unreported ? { ...lookOf("pending"), label: "Not known" } : lookOf(condition);
}

/**
 * What a run waits for. Where that is a person, the server names a command, but the page has a button.
 * @param {{ state: RunState, waiting_for: string | null, waiting_until: string | null }} run
 * @param {string} [wave] that of a campaign, if the approval is a whole wave's
 */
export function waiting({ state, waiting_for, waiting_until }, wave) {
  if (state === "awaiting_approval" && wave) return `Waiting for a person to approve wave ${wave}`;
  if (state === "awaiting_approval")
    return "Waiting for a person to approve the instances that have the change";
  // A paused run goes on polling until its work in flight has ended.
  if (state === "paused" && waiting_until === null) return "Waiting for a person to resume it";
  return waiting_for && `Waiting for ${waiting_for}`;
}

/** @param {string} name such as `rolling_back` */
export const sentence = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/**
 * @param {number} count
 * @param {string} noun
 */
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/**
 * A metric's value, to three significant digits whatever its unit.
 * @param {number} value
 */
export function figure(value) {
  const size = Math.abs(value);
  const notation = size >= 1e12 || (size > 0 && size < 1e-5) ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: 3, notation });
}

/** Sorts 9 before 10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @param {string} id an ARM id */
export const nameOf = (id) => id.slice(id.lastIndexOf("/") + 1);

/** @param {string} id an ARM id */
export const groupOf = (id) => /\/resourceGroups\/([^/]+)/i.exec(id)?.[1] ?? "";

/**
 * What tells an image from its neighbours, such as `web 1.4.0`.
 * @param {string} image a gallery id, or `publisher:offer:sku:version`
 */
export function shortImage(image) {
  if (!image.startsWith("/")) return image.split(":").slice(-3).join(" ");
  return /\/images\/([^/]+)\/versions\/([^/]+)$/i.exec(image)?.slice(1).join(" ") ?? nameOf(image);
}

/**
 * Names instances without naming a thousand.
 * @param {string[]} ids
 */
export function someOf(ids) {
  const shown = 12;
  const more = ids.length > shown ? ` and ${ids.length - shown} more` : "";
  return `${ids.length === 1 ? "Instance" : "Instances"} ${ids.slice(0, shown).join(", ")}${more}`;
}

/** @param {number} milliseconds */
export function span(milliseconds) {
  const seconds = Math.max(0, Math.round(milliseconds / 1000));
  if (seconds < 90) return `${seconds} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
export const ZONE = TIME.resolvedOptions().timeZone;
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/**
 * The local time, with the day unless that is today.
 * @param {string | number} time
 */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? TIME.format(date) : `${DAY.format(date)} ${TIME.format(date)}`;
}
