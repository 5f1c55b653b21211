// Every set at a glance, with what needs a person first.

import { api } from "./api.js";
import { campaignCards } from "./campaign.js";
import { h, lazy } from "./dom.js";
import { Feed } from "./feed.js";
import { ago, badge, brief, icon, notice, progress, prose, runLink } from "./parts.js";
import { KINDS, changedAt, choose, linkTo, readChoice } from "./triage.js";
import { counted, isMoving, lookOf, needsPerson, sentence, shortImage, waiting } from "./words.js";

/** @import { Content } from "./dom.js" */
/** @import { Screen } from "./main.js" */
/** @import { Choice } from "./triage.js" */
/** @import { Campaign, FleetRow } from "./types.js" */

/** Rows that are drawn until more are asked for. The counts, the filter and the order take in every set. */
const FIRST_ROWS = 100;

const COLUMNS = {
  name: "Set",
  state: "State",
  instances: "Instances",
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
        : h(
            "p",
            { class: "quiet" },
            prose("A set appears here once `rollset apply` or `rollset roll` has named it."),
          ),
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
    set: rows.filter((row) => needsPerson(row.state)).length,
    campaign: campaigns.filter(({ run }) => needsPerson(run.state)).length,
    "unreadable record": unreadable,
  }).filter(([, count]) => count > 0);
  if (counts.length === 0) return rows.length > 0 ? "No run needs a person" : "No sets yet";
  const isOne = counts.length === 1 && counts[0]?.[1] === 1;
  return `${counts.map(([noun, count]) => counted(count, noun)).join(" and ")} ${isOne ? "needs" : "need"} a person`;
}

/** @param {FleetRow} row */
function setRow(row) {
  const time = changedAt(row);
  return lazy(row.target, { row, when: time && ago(time) }, describeRow);
}

/** @param {{ row: FleetRow, when: Content }} facts */
function describeRow({ row, when }) {
  const why = row.reason ?? waiting(row) ?? sentence(row.action);
  const look = lookOf(row.state);
  return h(
    "tr",
    { class: needsPerson(row.state) && `urgent ${look.tone}` },
    h(
      "th",
      { scope: "row" },
      h("a", { href: runLink(row.target), title: row.target }, row.name),
      h("small", {}, row.resource_group),
    ),
    h(
      "td",
      {},
      badge(look),
      row.queued > 0 && ` +${row.queued} queued`,
      h("small", { title: why }, brief(why)),
    ),
    h("td", {}, progress(row.instances, "brief")),
    h("td", { title: row.image }, row.image && shortImage(row.image)),
    h("td", { title: row.drift.join("\n") }, driftCell(row)),
    h("td", {}, row.wave),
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
