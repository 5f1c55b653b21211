// Every set at a glance, with what needs a person first.

import { api } from "./api.js";
import { campaignCards } from "./campaign.js";
import { h, lazy } from "./dom.js";
import { Feed } from "./feed.js";
import { ago, badge, brief, icon, imageName, notice, progress, prose, runLink } from "./parts.js";
import { KINDS, changedAt, choose, isUnwell, isUrgent, linkTo, readChoice } from "./triage.js";
import {
  census,
  counted,
  isMoving,
  lookOfHealth,
  lookOfRun,
  needsPerson,
  sentence,
  waiting,
} from "./words.js";

/** @import { Content } from "./dom.js" */
/** @import { Screen } from "./main.js" */
/** @import { Choice } from "./triage.js" */
/** @import { Campaign, FleetRow } from "./types.js" */

/** Rows that are drawn until more are asked for. The counts, the filter and the order take in every set. */
const FIRST_ROWS = 100;

const COLUMNS = {
  name: "Set",
  health: "Health",
  state: "Last run",
  instances: "Progress",
  image: "Image",
  drift: "Drift",
  wave: "Wave",
  when: "When",
};

/**
 * @param {URLSearchParams} query
 * @param {() => void} redraw
 * @param {(link: string) => void} remember takes the address of what is shown
 * @returns {Screen}
 */
export function fleetScreen(query, redraw, remember) {
  const choice = readChoice(query);
  let limit = FIRST_ROWS;
  const feed = new Feed(
    () => Promise.all([api.fleet(), api.campaigns()]),
    // Each answer reads every checkpoint, which Cosmos DB charges for.
    ([sets]) => (sets.items.some((row) => isMoving(row.state)) ? 2000 : 5000) + 10 * sets.items.length,
    redraw,
  );
  remember(linkTo(choice));

  /** @param {Partial<Choice>} change */
  function amend(change) {
    remember(linkTo(Object.assign(choice, change)));
    limit = FIRST_ROWS;
    redraw();
  }

  /** @param {FleetRow[]} rows */
  const tiles = (rows) =>
    Object.entries(KINDS).map(([kind, { label, tone, shape, has }]) => {
      const [count, isChosen] = [rows.filter(has).length, choice.show === kind];
      return h(
        "button",
        {
          class: `tile ${count ? tone : "idle"}`,
          "aria-pressed": isChosen,
          onclick: () => amend({ show: isChosen ? "" : kind }),
        },
        h("strong", {}, count.toLocaleString("en")),
        h("span", {}, icon(shape), label),
      );
    });

  /** @param {[string, string]} column */
  function heading([sort, label]) {
    const isChosen = choice.sort === sort;
    return h(
      "th",
      {
        key: sort,
        class: `by-${sort}`,
        scope: "col",
        "aria-sort": isChosen ? (choice.reverse ? "descending" : "ascending") : null,
      },
      h(
        "button",
        { class: "plain", onclick: () => amend({ sort, reverse: isChosen && !choice.reverse }) },
        label,
        isChosen && icon(choice.reverse ? "up" : "down"),
      ),
    );
  }

  /** @param {FleetRow[]} all */
  function sets(all) {
    const rows = choose(all, choice);
    const showMore = () => {
      limit *= 10;
      redraw();
    };
    return h(
      "section",
      { class: "sets panel", "aria-label": "Sets", tabindex: -1 },
      h(
        "div",
        { class: "panel-head" },
        h("h2", {}, "Sets"),
        h(
          "span",
          { class: "quiet", role: "status" },
          rows.length < all.length ? `${rows.length} of ${all.length}` : `${all.length} in all`,
        ),
        h("input", {
          id: "filter",
          type: "search",
          value: choice.find,
          "aria-label": "Filter",
          "aria-keyshortcuts": "/",
          placeholder: "Filter by name, group, image or state  ( / )",
          oninput: (/** @type {{ target: HTMLInputElement }} */ { target }) => amend({ find: target.value }),
        }),
      ),
      h(
        "table",
        {},
        h("thead", {}, h("tr", {}, Object.entries(COLUMNS).map(heading))),
        h("tbody", {}, rows.slice(0, limit).map(setRow)),
      ),
      rows.length === 0 &&
        h(
          "p",
          { class: "empty" },
          "No set matches. ",
          h("button", { onclick: () => amend({ find: "", show: "" }) }, "Show every set"),
        ),
      rows.length > limit &&
        h(
          "p",
          { class: "empty" },
          `These are the first ${counted(limit, "set")}. `,
          h("button", { onclick: showMore }, "Show more"),
        ),
    );
  }

  function view() {
    if (!feed.value) return null;
    const [{ items: rows, unreadable }, campaigns] = feed.value;
    const damaged = [...unreadable, ...campaigns.unreadable];
    return [
      h("h1", {}, headline(rows, campaigns.items, damaged.length)),
      damaged.length > 0 && notice("bad", damaged.slice(0, 5).join("\n")),
      rows.length > 0 && h("div", { class: "tiles", role: "group", "aria-label": "Show only" }, tiles(rows)),
      campaignCards(campaigns.items),
      rows.length > 0
        ? sets(rows)
        : [
            h(
              "p",
              {},
              "A scale set appears here once a command has named it. This one changes nothing in Azure:",
            ),
            h("pre", {}, h("code", {}, "rollset configure web -g prod --drift report")),
            h("p", { class: "quiet" }, prose("`rollset demo --serve` shows a simulated fleet in motion.")),
          ],
    ];
  }

  return { feeds: [feed], view };
}

/**
 * @param {FleetRow[]} rows
 * @param {Campaign[]} campaigns
 * @param {number} unreadable
 */
function headline(rows, campaigns, unreadable) {
  const counts = Object.entries({
    set: rows.filter(isUrgent).length,
    campaign: campaigns.filter(({ run }) => needsPerson(run)).length,
    "unreadable record": unreadable,
  }).filter(([, count]) => count > 0);
  if (counts.length === 0) return rows.length > 0 ? "Nothing needs a person" : "No sets yet";
  const isOne = counts.length === 1 && counts[0]?.[1] === 1;
  return `${counts.map(([noun, count]) => counted(count, noun)).join(" and ")} ${isOne ? "needs" : "need"} a person`;
}

/** @param {FleetRow} row */
function setRow(row) {
  const time = changedAt(row);
  return lazy(
    row.target,
    { row, when: time && ago(time), seen: row.health && ago(row.health.checked_at) },
    describeRow,
  );
}

/** @param {{ row: FleetRow, when: Content, seen: Content }} facts */
function describeRow({ row, when, seen }) {
  const why = row.reason ?? waiting(row) ?? sentence(row.action);
  const [look, health] = [lookOfRun(row), row.health];
  return h(
    "tr",
    { class: isUrgent(row) && `urgent ${needsPerson(row) ? look.tone : "bad"}` },
    h(
      "th",
      { scope: "row" },
      h("a", { href: runLink(row.target), title: row.target }, row.name),
      h("small", {}, row.resource_group),
    ),
    h(
      "td",
      {},
      health ? badge(lookOfHealth(health)) : h("span", { class: "quiet" }, "Not known"),
      health && h("small", {}, health.condition !== "deleted" && `${census(health)}, `, seen),
    ),
    h(
      "td",
      {},
      // What went well once must not look well beside a set that is not.
      badge(isUnwell(row) && look.tone === "good" ? { ...look, tone: "idle" } : look),
      row.queued > 0 && ` +${row.queued} queued`,
      h("small", { title: why }, brief(why)),
    ),
    h("td", {}, progress(row, "brief", !isUnwell(row))),
    h("td", { title: row.image }, row.image && imageName(row.image)),
    h("td", { title: row.drift.join("\n"), "data-label": "Drift" }, driftCell(row)),
    h("td", { "data-label": "Wave" }, row.wave),
    h("td", { class: "quiet" }, when),
  );
}

/** @param {FleetRow} row */
function driftCell({ drifted, drift }) {
  if (drifted) return [badge({ label: "Drifted", tone: "held", shape: "differs" }), h("small", {}, drift[0])];
  return [
    h("span", { class: "quiet" }, drifted === null ? "Not checked" : "None"),
    // Says why the set was not checked for drift, unless the reason is a run, which the row shows already.
    drifted === null && drift[0] && !drift[0].startsWith("not checked:") && h("small", {}, drift[0]),
  ];
}
