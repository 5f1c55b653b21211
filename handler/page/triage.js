// Which sets the fleet shows, and in what order.

import { byName, isMoving, lookOfRun, needsPerson, shortImage } from "./words.js";

/** @import { FleetRow, Run } from "./types.js" */
/** @import { Look } from "./words.js" */

/**
 * Whether instances are down or gone, though no run is at work on them.
 * @param {FleetRow} row
 */
export const isUnwell = ({ condition, state, action }) =>
  !isMoving(state) &&
  (condition === "down" || condition === "degraded" || (condition === "deleted" && action !== "delete"));

/** @param {FleetRow} row */
export const isUrgent = (row) => needsPerson(row) || (isUnwell(row) && row.condition !== "degraded");

/** @type {Record<string, Look & { has: (row: FleetRow) => boolean }>} */
export const KINDS = {
  person: { label: "Need a person", tone: "bad", shape: "person", has: isUrgent },
  unhealthy: { label: "Unhealthy", tone: "bad", shape: "alert", has: isUnwell },
  moving: { label: "In motion", tone: "busy", shape: "turn", has: (row) => isMoving(row.state) },
  drifted: { label: "Drifted", tone: "held", shape: "differs", has: (row) => row.drifted === true },
  settled: {
    label: "Settled",
    tone: "good",
    shape: "tick",
    has: (row) => !isUrgent(row) && !isUnwell(row) && !isMoving(row.state) && !row.drifted,
  },
};

const URGENCY = [
  "down",
  "halted",
  "deleted",
  "failed",
  "awaiting_approval",
  "paused",
  "degraded",
  "drifted",
  "running",
  "queued",
  "rolled_back",
  "cancelled",
];

/**
 * Lower is more urgent.
 * @param {FleetRow | Run} it
 */
export function urgency(it) {
  const findings = [
    (it.state !== "failed" || needsPerson(it)) && it.state,
    "drifted" in it && it.drifted && "drifted",
    "condition" in it && isUnwell(it) && it.condition,
  ];
  const rank = URGENCY.findIndex((finding) => findings.some((found) => found === finding));
  return rank < 0 ? URGENCY.length : rank;
}

/** @param {{ started_at: string | null, ended_at: string | null }} run */
export const changedAt = (run) => run.ended_at ?? run.started_at;

/** @param {FleetRow} row */
const imageOf = (row) => shortImage(row.image ?? "");
/** @param {FleetRow} row */
const timeOf = (row) => Date.parse(changedAt(row) ?? "") || 0;

/** @type {Record<string, (a: FleetRow, b: FleetRow) => number>} */
const ORDERS = {
  name: (a, b) => byName(a.name, b.name),
  health: (a, b) => (b.health?.down ?? -1) - (a.health?.down ?? -1),
  state: (a, b) => urgency(a) - urgency(b),
  instances: (a, b) => b.instances.total - a.instances.total,
  image: (a, b) => byName(imageOf(a), imageOf(b)),
  drift: (a, b) => Number(b.drifted ?? -1) - Number(a.drifted ?? -1),
  wave: (a, b) => (a.wave ?? Number.MAX_SAFE_INTEGER) - (b.wave ?? Number.MAX_SAFE_INTEGER),
  when: (a, b) => timeOf(b) - timeOf(a),
};

/** @typedef {{ find: string, show: string, sort: string, reverse: boolean }} Choice */

/**
 * @param {URLSearchParams} query
 * @returns {Choice}
 */
export function readChoice(query) {
  const [show, sort] = [query.get("show") ?? "", query.get("sort") ?? ""];
  return {
    find: query.get("find") ?? "",
    show: Object.hasOwn(KINDS, show) ? show : "",
    sort: Object.hasOwn(ORDERS, sort) ? sort : "state",
    reverse: query.has("reverse"),
  };
}

/** @param {Choice} choice */
export function linkTo({ find, show, sort, reverse }) {
  const parts = Object.entries({
    find,
    show,
    sort: sort === "state" ? "" : sort,
    reverse: reverse ? "1" : "",
  });
  return `#/?${new URLSearchParams(parts.filter(([, value]) => value))}`.replace(/\?$/, "");
}

/**
 * The rows that hold every word of the filter. Ties go by name, so that rows do not trade places idly.
 * @param {FleetRow[]} rows
 * @param {Choice} choice
 */
export function choose(rows, { find, show, sort, reverse }) {
  const words = find.toLowerCase().split(/\s+/).filter(Boolean);
  /** @param {FleetRow} row */
  const matches = (row) => {
    const subscription = row.target.split("/", 3)[2];
    const states = [
      lookOfRun(row).label,
      row.condition,
      isUnwell(row) && "unhealthy",
      row.drifted && "drifted",
    ];
    const text =
      `${row.resource_group}/${row.name} ${imageOf(row)} ${states.filter(Boolean).join(" ")}`.toLowerCase();
    // Every ARM id holds "machine" and most digits, so an id counts only when it is given whole.
    return words.every(
      (word) => text.includes(word) || word === subscription || word === row.target.toLowerCase(),
    );
  };
  return rows
    .filter((row) => (KINDS[show]?.has(row) ?? true) && (words.length === 0 || matches(row)))
    .sort(
      (a, b) =>
        (reverse ? -1 : 1) * (ORDERS[sort]?.(a, b) ?? 0) ||
        byName(a.name, b.name) ||
        byName(a.target, b.target),
    );
}
