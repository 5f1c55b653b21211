// One image version on its way through many sets, wave by wave.

import { h, lazy } from "./dom.js";
import { badge, bar, grouped, icon, panel, prose, runLink } from "./parts.js";
import { changedAt, urgency } from "./triage.js";
import { counted, groupOf, isMoving, lookOf, nameOf, needsPerson, shortImage, waiting } from "./words.js";

/** @import { Campaign, Member, MemberState } from "./types.js" */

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

/** @param {Campaign} campaign */
const wavesOf = ({ sets }) =>
  grouped(sets, (set) => set.wave).map(([number, sets]) => ({ number, ...summarise(sets) }));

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
    .filter(({ run }, place) => place < ROW || needsPerson(run.state) || isMoving(run.state));
  return (
    shown.length > 0 &&
    h("section", { class: "campaigns", "aria-label": "Campaigns", tabindex: -1 }, shown.map(card))
  );
}

/** @param {Campaign} campaign */
function card(campaign) {
  const { target, run } = campaign;
  const why = run.reason ?? waiting(run);
  const waves = wavesOf(campaign).map(({ number, look, shares, words }) =>
    h(
      "li",
      { key: number },
      h("span", { class: `wave ${look.tone}` }, icon(look.shape), `Wave ${number}`),
      shares,
      h("small", {}, words),
    ),
  );
  return h(
    "article",
    { key: target, class: "panel" },
    h(
      "div",
      { class: "panel-head" },
      h("h2", {}, "Campaign ", h("a", { href: runLink(target), title: target }, campaignName(campaign))),
      badge(lookOf(run.state)),
      h("small", { title: why }, why && prose(why)),
    ),
    h("ol", { class: "waves" }, waves),
  );
}

/** @param {Member} set */
const member = ({ target, state, reason }) =>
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
    h("span", { class: "quiet" }, reason && prose(reason)),
  );

/** @param {Campaign} campaign */
export const wavePanels = (campaign) =>
  wavesOf(campaign).map(({ number, sets, words }) =>
    panel(
      `Wave ${number}`,
      words,
      h(
        "ul",
        { class: "members" },
        sets.map((set) => lazy(set.target, set, member)),
      ),
    ),
  );
