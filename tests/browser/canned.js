// Answers in place of the API's, for what would take a real server too long to reach: a thousand sets, a
// thousand instances, and every state at once.

import { INSTANCE_STATES } from "../../handler/page/words.js";
import { idOf, imageOf } from "./world.js";

/** @import { Page } from "playwright-core" */
/** @import { Caller, Campaign, Check, Diagnosis, FleetRow, Health, HistoryRow, Instance, Run, RunState, SetStatus } from "../../handler/page/types.js" */

/** @type {RunState[]} */
const RARE = [
  "halted",
  "failed",
  "awaiting_approval",
  "paused",
  "running",
  "queued",
  "rolled_back",
  "cancelled",
];

/** @param {number} size how many sets, and how many instances in each */
export function canned(size) {
  const time = new Date().toISOString();
  const [target, image] = [idOf("set-0"), imageOf("web", "1.1.0")];
  /** @type {Check[]} */
  const checks = [
    {
      name: "smoke",
      when: "after_instance",
      kind: "webhook",
      state: "passed",
      detail: "it answered 200",
      checked_at: time,
    },
    {
      name: "errors",
      when: "after_stage",
      kind: "prometheus",
      state: "passed",
      checked_at: time,
      comparison: {
        stage: 1,
        is_worse: false,
        new_count: 2,
        old_count: 8,
        new_value: 0.020812,
        old_value: 0.02,
        change: 0.04,
        low: -0.11,
        high: 0.22,
        could_miss: 0.22,
        chart: {
          start: time,
          step_seconds: 60,
          new: [0.024, 0.022, null, 0.019, null, 0.021, 0.02, 0.022],
          old: [0.02, 0.019, 0.02, 0.021, 0.02, 0.018, 0.019, 0.02],
        },
      },
    },
  ];
  /** @type {Diagnosis} */
  const diagnosis = {
    instance: "6",
    name: "set-0_6",
    zone: "1",
    image,
    taken_at: time,
    failed_in: "4f1c9a7be02d",
    reason: "it reports unhealthy",
    power: "running",
    health: "unhealthy",
    private_ip: "10.0.0.10",
    portal_url: `https://portal.azure.com/#@/resource${target}/virtualMachines/6`,
    statuses: ["instance: PowerState/running", "VM agent: ProvisioningState/succeeded"],
    checks: checks.slice(0, 1),
    serial_log: `${"[  OK  ] Started a service.\n".repeat(40)}web[812]: disk full`,
    notes: [],
  };
  /** @type {Run} */
  const run = {
    id: "4f1c9a7be02d",
    request_id: "release-17",
    action: "apply",
    note: "CHG-17",
    state: "running",
    reason: null,
    waiting_for: "Azure to reimage instance 2",
    waiting_until: null,
    started_at: time,
    ended_at: null,
    instances: {
      total: size,
      updated: 4,
      in_progress: 2,
      pending: size - 8,
      failed: 1,
      skipped: 1,
      gone: 0,
      exceptions: [{ verdict: "failed", reason: "reports unhealthy", instances: ["6"] }],
    },
    changes: [{ field: "source_image_id", old: imageOf("web", "1.0.0"), new: image, disruption: "reimage" }],
    checks,
    warnings: [],
  };
  /** @type {Health} */
  const health = { checked_at: time, condition: "healthy", serving: size, down: 0, stopped: 0 };
  /** @type {FleetRow[]} The last few have the rare states, the most urgent last of all. */
  const sets = Array.from({ length: size }, (_, at) => ({
    ...run,
    target: idOf(`set-${at}`),
    name: `set-${at}`,
    resource_group: "prod",
    image,
    state: RARE[size - 1 - at] ?? "succeeded",
    queued: 0,
    drifted: at === 3,
    drift: at === 3 ? ["sku: wanted Standard_D2s_v5, found Standard_D8s_v5"] : [],
    wave: at % 3,
    run_id: run.id,
    campaign: null,
    ended_at: time,
    condition: "healthy",
    health,
    direction: null,
    controls: [],
  }));
  /** @type {Instance[]} */
  const instances = sets.map((_, at) => ({
    id: `${at}`,
    zone: `${(at % 3) + 1}`,
    health: at === 6 ? "unhealthy" : "healthy",
    power: "running",
    image,
    version: "1.1.0",
    stale: false,
    protected: false,
    extra: false,
    stage: INSTANCE_STATES[at] ?? (at < size / 3 ? "done" : "pending"),
    reason: at === 6 ? "reports unhealthy" : null,
  }));
  /** @type {Campaign} */
  const campaign = {
    target: image,
    image,
    run,
    sets: sets.map(({ target, wave }) => ({
      target,
      wave: wave ?? 0,
      state: wave ? "pending" : "running",
      reason: null,
      run_id: null,
    })),
  };
  /** @type {SetStatus} */
  const status = {
    target,
    run,
    queued: [],
    outputs: { id: target, unique_id: null, principal_id: null },
    drift: null,
    controls: ["resume", "cancel", "rollback"],
  };
  /** @type {HistoryRow} */
  const row = {
    ...run,
    time,
    target,
    run_id: run.id,
    source: "cli",
    actor: "ops",
    actor_verified: false,
    event: "accepted",
    detail: null,
  };
  /** @type {Caller} */
  const me = {
    actor: "ops",
    actor_verified: false,
    sign_in: "token",
    version: "0.1.0",
    roles: ["Reader", "Operator", "Approver"],
    allowed_actions: ["approve", "pause", "resume", "cancel", "rollback"],
  };

  /** @type {(items: unknown[], query: URLSearchParams) => object} */
  const paged = (items, query) => {
    const from = Number(query.get("after"));
    const to = from + Number(query.get("limit"));
    return { items: items.slice(from, to), next: to < items.length ? `${to}` : null, unreadable: [] };
  };
  /** @type {Record<string, (query: URLSearchParams) => object>} */
  const routes = {
    me: () => me,
    fleet: (query) => paged(sets, query),
    campaigns: (query) => paged([campaign], query),
    history: (query) => paged([row], query),
    status: (query) => (query.get("target") === image ? campaign : status),
    instances: () => ({ run_id: run.id, listed_at: time, health, items: instances }),
    diagnoses: () => ({ target, items: [diagnosis] }),
    plan: () => ({ items: [{ changes: run.changes, checks: checks.slice(0, 1), likely_time: "12m" }] }),
  };

  /** @param {Page} page */
  const prepare = (page) =>
    page.route("**/api/v1/**", (route) => {
      const { pathname, searchParams } = new URL(route.request().url());
      const json = routes[pathname.replace("/api/v1/", "")]?.(searchParams);
      return json ? route.fulfill({ json }) : route.abort();
    });
  return { me, sets, status, instances, checks, diagnosis, prepare };
}
