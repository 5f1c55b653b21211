// Image versions on their way through many sets, wave by wave.

import { checkList } from "./checks.js";
import { h, lazy } from "./dom.js";
import { badge, bar, brief, grouped, icon, imageName, panel, runLink, table } from "./parts.js";
import { changedAt, urgency } from "./triage.js";
import {
  clock,
  counted,
  groupOf,
  isMoving,
  lookOf,
  lookOfRun,
  nameOf,
  needsPerson,
  shortImage,
  waiting,
} from "./words.js";

/** @import { Campaign, Member, MemberState, Wave } from "./types.js" */

/** Campaigns that are over are shown only as far as they fill the first row. */
const ROW = 3;

/**
 * A wave shows the first of these states that any of its sets has.
 * @type {MemberState[]}
 */
const GRAVITY = [
  "failed",
  "awaiting_approval",
  "paused",
  "rolling_back",
  "running",
  "blocked",
  "pending",
  "rolled_back",
  "succeeded",
  "skipped",
];

/** @type {Wave["state"][]} The states of a wave that its sets do not show. */
const GATES = ["baking", "awaiting_approval"];

/** @type {MemberState[]} */
const BAR = [
  "succeeded",
  "rolled_back",
  "running",
  "rolling_back",
  "awaiting_approval",
  "paused",
  "failed",
  "skipped",
  "blocked",
  "pending",
];

/** @param {Campaign} campaign */
export const campaignName = ({ image, target }) => (image ? shortImage(image) : nameOf(target));

/** @param {Member[]} sets */
function summarise(sets) {
  const standings = grouped(sets, (set) => set.state).sort(
    ([a], [b]) => GRAVITY.indexOf(a) - GRAVITY.indexOf(b),
  );
  return {
    sets: standings.flatMap(([, sets]) => sets),
    look: lookOf(standings[0]?.[0] ?? "pending"),
    words: standings
      .map(([state, { length }]) => `${length} ${lookOf(state).label.toLowerCase()}`)
      .join(", "),
    shares: bar(
      BAR.map((state) => [lookOf(state).tone, standings.find(([it]) => it === state)?.[1].length ?? 0]),
    ),
  };
}

/**
 * A wave from a file has a name, and a state of its own, since it goes on after its sets have succeeded.
 * @param {Campaign} campaign
 */
const wavesOf = ({ sets, waves = [] }) =>
  grouped(sets, (set) => set.wave).map(([number, sets]) => {
    const named = waves.find((it) => it.wave === number);
    const summary = summarise(sets);
    const look = named && GATES.includes(named.state) ? lookOf(named.state) : summary.look;
    return { ...summary, number, named, look, title: `Wave ${named?.name ?? number}` };
  });

/**
 * The wave whose approval the campaign waits for, if it does.
 * @param {Campaign} campaign
 */
export const waveToApprove = ({ waves = [] }) => waves.find((it) => it.state === "awaiting_approval")?.name;

/**
 * What stands between a wave and the next, each with how far it has got.
 * @param {Wave} wave
 */
function gates({ state, bake, bake_ends_at, checks, approval }) {
  const isBaked = state === "passed" || state === "awaiting_approval";
  /** @type {(key: string, state: Parameters<typeof lookOf>[0], words: string) => ReturnType<typeof h>} */
  const gate = (key, state, words) => {
    const { tone, shape } = lookOf(state);
    return h("li", { key, class: `wave ${tone}` }, icon(shape), words);
  };
  return h(
    "ul",
    { class: "gates" },
    bake !== "0s" &&
      (bake_ends_at
        ? gate("bake", "baking", `Baking until ${clock(bake_ends_at)}`)
        : gate("bake", isBaked ? "passed" : "pending", isBaked ? `Baked for ${bake}` : `A bake of ${bake}`)),
    checks.map((it) =>
      gate(`check ${it.name}`, it.state, `${it.name}: ${lookOf(it.state).label.toLowerCase()}`),
    ),
    approval &&
      (isBaked
        ? gate("approval", state, state === "passed" ? "Approved" : "Awaiting approval")
        : gate("approval", "pending", "Then approval")),
  );
}

/** @param {Campaign} campaign */
const pipeline = (campaign) =>
  h(
    "ol",
    { class: "waves" },
    wavesOf(campaign).map(({ number, title, named, look, shares, words }) =>
      h(
        "li",
        { key: number, class: look.tone },
        h("strong", { class: "wave" }, icon(look.shape), title),
        shares,
        h("small", {}, words),
        named && gates(named),
      ),
    ),
  );

/** @param {Campaign} campaign */
export const pipelinePanel = (campaign) => panel("Pipeline", null, pipeline(campaign));

/**
 * The progress bar counts sets, since a campaign knows the instances only of those that it has started.
 * @param {Campaign} campaign
 */
export function campaignProgress({ sets }) {
  const { shares, words } = summarise(sets);
  return h("span", { class: "progress" }, shares, `${counted(sets.length, "set")}: ${words}`);
}

/** @param {Campaign[]} campaigns */
export function campaignCards(campaigns) {
  const shown = campaigns
    .toSorted(
      (a, b) => urgency(a.run) - urgency(b.run) || `${changedAt(b.run)}`.localeCompare(`${changedAt(a.run)}`),
    )
    .filter(({ run }, place) => place < ROW || needsPerson(run) || isMoving(run.state));
  return (
    shown.length > 0 &&
    h("section", { class: "campaigns", "aria-label": "Campaigns", tabindex: -1 }, shown.map(card))
  );
}

/** @param {Campaign} campaign */
function card(campaign) {
  const { target, run } = campaign;
  const why = run.reason ?? waiting(run, waveToApprove(campaign));
  return h(
    "article",
    { key: target, class: "panel" },
    h(
      "div",
      { class: "panel-head" },
      h("h2", {}, "Campaign ", h("a", { href: runLink(target), title: target }, campaignName(campaign))),
      badge(lookOfRun(run)),
      h("small", { title: why }, why && brief(why)),
    ),
    pipeline(campaign),
  );
}

/** @param {Member} set */
const member = ({ target, state, reason, from, to }) =>
  h(
    "li",
    {},
    h(
      "span",
      {},
      h("a", { href: runLink(target), title: target }, nameOf(target)),
      h("small", {}, groupOf(target)),
    ),
    badge(lookOf(state)),
    h(
      "span",
      { class: "quiet" },
      to && h("span", { class: "versions" }, from && [imageName(from), "→ "], imageName(to)),
      reason && brief(reason),
    ),
  );

/** @param {Campaign} campaign */
export const wavePanels = (campaign) =>
  wavesOf(campaign).map(({ title, named, sets, words }) =>
    panel(
      title,
      words,
      named && named.checks.length > 0 && checkList(named.checks),
      h(
        "ul",
        { class: "members" },
        sets.map((set) => lazy(set.target, set, member)),
      ),
    ),
  );

/**
 * What approving does.
 * @param {Campaign} campaign
 */
export function approvalEffect({ sets, waves = [] }) {
  const held = waves.findIndex((it) => it.state === "awaiting_approval");
  if (held < 0) {
    const count = sets.filter((set) => set.state === "awaiting_approval").length;
    return `${counted(count, "set")} will go on past the canary or stage at which each is held.`;
  }
  const next = waves[held + 1];
  const count = sets.filter((set) => set.wave === next?.wave && set.state === "pending").length;
  return next ? `Wave ${next.name} will start, and roll ${counted(count, "set")}.` : "The campaign will end.";
}

/**
 * The sets that a rollback would take back, in its order.
 * @param {Campaign} campaign
 */
export function rollbackTable(campaign) {
  const rows = wavesOf(campaign)
    .reverse()
    .flatMap(({ sets, named, number }) =>
      sets
        .filter((set) => set.run_id && set.state !== "rolled_back")
        .map(({ target, from }) => [
          `${groupOf(target)}/${nameOf(target)}`,
          named?.name ?? number,
          from && imageName(from),
        ]),
    );
  return rows.length > 0
    ? table(["Set", "Wave", "It had"], rows)
    : h("p", {}, "No set is left to take back, so this only ends the campaign.");
}
