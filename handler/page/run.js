// One run, of a set or of a campaign: where it stands, what it waits for, and what a person can do about it.

import { PAGE_LIMIT, api } from "./api.js";
import { campaignName, campaignProgress, pipelinePanel, wavePanels, waveToApprove } from "./campaign.js";
import { checksPanel } from "./checks.js";
import { controls } from "./controls.js";
import { detailsPanel, driftPanel, planPanel, queuePanel, stagesPanel } from "./details.js";
import { diagnoses } from "./diagnosis.js";
import { h } from "./dom.js";
import { Feed } from "./feed.js";
import { instanceGrid } from "./grid.js";
import { ago, badge, brief, icon, imageName, notice, progress, prose, runLink } from "./parts.js";
import { timelinePanel } from "./timeline.js";
import {
  census,
  clock,
  groupOf,
  isMoving,
  lookOf,
  lookOfHealth,
  lookOfRun,
  nameOf,
  sentence,
  someOf,
  span,
  waiting,
} from "./words.js";

/** @import { Content } from "./dom.js" */
/** @import { Screen } from "./main.js" */
/** @import { Caller, Health, Run } from "./types.js" */

const FIRST_ROWS = 20;
const CANARY_IS_DOWN = "An instance that has the change has turned unhealthy. Look at it before you approve";

/**
 * @param {string} target
 * @param {string | null} pinned the run to show; with none, whichever is current
 * @param {() => void} redraw
 * @returns {Screen}
 */
export function runScreen(target, pinned, redraw) {
  let rows = FIRST_ROWS;
  let lastSeen = "";
  /** @type {(moving: number, still: number) => () => number} */
  const pace = (moving, still) => () => {
    const run = status.value?.run;
    // A paused run has a `waiting_until` for as long as it has instances in flight.
    return run && (isMoving(run.state) || run.waiting_until) ? moving : still;
  };
  const status = new Feed(() => api.status(target, pinned), pace(1000, 3000), heard);
  const history = new Feed(() => api.history(target, pinned, rows), pace(5000, 15_000), redraw);
  // Azure throttles instance listings more than any other read. A campaign has no listing.
  const listing = new Feed(
    async () => (status.value && "outputs" in status.value ? api.instances(target) : null),
    pace(1000, 10_000),
    redraw,
  );
  const [grid, steering] = [instanceGrid(redraw), controls(redraw, steered)];
  const failures = diagnoses(target, redraw);

  /** The slower feeds follow a change of state at once, so that the screen agrees with itself. */
  function heard() {
    const seen = `${status.value?.run.id} ${status.value?.run.state}`;
    if (status.value && seen !== lastSeen) [history, listing].forEach((feed) => feed.refresh());
    lastSeen = seen;
    redraw();
  }

  /** @param {string} control */
  async function steered(control) {
    // A rollback is a run of its own.
    if (pinned && control === "rollback") location.hash = runLink(target);
    await Promise.all([status.refresh(), history.refresh()]);
  }

  function showEarlier() {
    rows = Math.min(rows * 5, PAGE_LIMIT);
    history.refresh();
  }

  /** @param {Caller | undefined} caller */
  function view(caller) {
    if (!status.value) return null;
    const it = status.value;
    const [name, kind] =
      "sets" in it ? [campaignName(it), "Campaign"] : [nameOf(it.target), groupOf(it.target)];
    const isOtherRun = pinned !== null && Boolean(listing.value) && listing.value?.run_id !== it.run.id;
    const health = "sets" in it || isOtherRun ? undefined : healthNow(it.health, listing.value?.health);
    // The run learns of it at its next look, and until then must not ask for approval as if all were well.
    const isCanaryDown = listing.value?.items.some(
      (one) => one.stage === "done" && one.health === "unhealthy",
    );
    return [
      h(
        "div",
        { class: "title" },
        h("div", { class: "name" }, h("h1", {}, name), h("span", { class: "quiet" }, kind)),
        steering.buttons({ status: it, name, caller, isLive: !status.problem }),
      ),
      steering.outcome(it),
      pinned &&
        notice(
          "idle",
          `This page stays on run ${it.run.id}. `,
          h("a", { href: runLink(target) }, "Follow the current run"),
        ),
      "sets" in it
        ? [
            standing(it.run, campaignProgress(it), waiting(it.run, waveToApprove(it)), true),
            pipelinePanel(it),
          ]
        : [
            health && healthPanel(health, it.run),
            standing(
              it.run,
              progress(it.run, "full", health?.condition !== "down" && health?.condition !== "deleted"),
              it.run.state === "awaiting_approval" && isCanaryDown ? CANARY_IS_DOWN : waiting(it.run),
              !health || health.condition === "healthy",
            ),
          ],
      h(
        "div",
        { class: "columns" },
        h(
          "div",
          { class: "column" },
          "sets" in it
            ? wavePanels(it)
            : [
                it.drift && driftPanel(it.drift),
                stagesPanel(it.run),
                checksPanel(it.run),
                !isOtherRun && grid(listing, (id) => failures.button(it.run, caller, id)),
                failures.view(it.run, caller),
                planPanel(it.run),
                queuePanel(it),
              ],
          detailsPanel(it),
        ),
        h(
          "div",
          { class: "column" },
          timelinePanel(history, target, it.run.id, rows < PAGE_LIMIT && showEarlier),
        ),
      ),
      steering.dialog(),
    ];
  }

  return { feeds: [status, history, listing], view };
}

/**
 * A listing cannot tell a set that has been deleted from one with no instances, and asks no load balancer.
 * @param {Health | undefined} stored
 * @param {Health | undefined} listed
 */
function healthNow(stored, listed) {
  if (!listed || !stored) return listed ?? stored;
  const isGone = stored.condition === "deleted" && listed.serving + listed.down + listed.stopped === 0;
  return isGone || (listed.unreported && stored.down > listed.down && !stored.unreported) ? stored : listed;
}

/**
 * @param {Health} health
 * @param {Run} run
 */
function healthPanel(health, run) {
  const { condition, serving, down, stopped, checked_at } = health;
  const look = lookOfHealth(health);
  const [now, then] = [serving + down + stopped, run.instances.total + (run.instances.extra ?? 0)];
  const hasChanged = run.ended_at && then > 0 && now !== then && condition !== "deleted";
  return h(
    "section",
    { class: `standing ${look.tone}`, "aria-label": "Health now" },
    h(
      "div",
      { class: "state" },
      h("strong", {}, "Health now"),
      badge(look),
      condition !== "deleted" && h("span", {}, census(health)),
      h("span", { class: "quiet" }, "seen ", ago(checked_at)),
    ),
    hasChanged &&
      h("p", { class: "quiet" }, `The set has ${now} now. The run below counts the ${then} that it had.`),
  );
}

/** @param {Run} run */
function versions({ images: { before, asked, restored } = {} }) {
  const parts = Object.entries({
    Before: before !== asked && before,
    "Asked for": asked,
    "Back to": restored,
  });
  const shown = parts.flatMap(([key, image]) =>
    image ? [h("span", { key }, `${key}: `, imageName(image))] : [],
  );
  return shown.length > 0 && h("p", { class: "state" }, shown);
}

/**
 * @param {Run} run
 * @param {Content} howFar
 * @param {string | null} wait
 * @param {boolean} isWell whether the set is, since a success is no cause for green if it is not
 */
function standing(run, howFar, wait, isWell) {
  const { label, shape, ...look } = lookOfRun(run);
  const tone = look.tone === "good" && !isWell ? "idle" : look.tone;
  const untold = run.instances.exceptions.filter(
    (it) => it.instances.length > 1 || !run.reason?.includes(it.reason),
  );
  const exceptions = untold.map(({ verdict, reason, instances }) =>
    notice(lookOf(verdict).tone, h("strong", {}, `${someOf(instances)} ${verdict}: `), prose(reason)),
  );
  return h(
    "section",
    { class: `standing ${tone}`, "aria-label": "Run" },
    h(
      "div",
      { class: "state" },
      h("h2", { "aria-live": "polite" }, icon(shape), label),
      h("span", { class: "quiet" }, sentence(run.action), timing(run)),
    ),
    run.reason && h("p", { class: "reason" }, brief(run.reason)),
    versions(run),
    wait && h("p", { class: "waiting" }, prose(wait), nextLook(run.waiting_until)),
    howFar,
    exceptions,
    run.warnings.map((warning) => notice("held", prose(warning))),
  );
}

/** @param {Run} run */
function timing({ started_at, ended_at, time_left }) {
  if (!ended_at)
    return started_at && [", started ", ago(started_at), time_left && `, about ${time_left} of work left`];
  return [
    ", ended ",
    ago(ended_at),
    started_at && ` after ${span(Date.parse(ended_at) - Date.parse(started_at))}`,
  ];
}

/**
 * A poll that is long overdue is the one sign on this page that no worker is running.
 * @param {string | null} until
 */
function nextLook(until) {
  if (!until) return null;
  const left = Date.parse(until) - Date.now();
  if (left < -120_000)
    return h("strong", {}, `. Its next look is ${span(-left)} overdue: is a worker running?`);
  return left > 2000 && h("span", { class: "quiet" }, ` · next look in ${span(left)}, at ${clock(until)}`);
}
