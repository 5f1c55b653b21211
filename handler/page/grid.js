// The instances of a set, by zone. However many there are, the grid is one stop for the Tab key.

import { h, lazy } from "./dom.js";
import { ago, badge, grouped, icon, notice, panel, prose } from "./parts.js";
import { INSTANCE_STATES, byName, counted, lookOf, shortImage } from "./words.js";

/** @import { Content } from "./dom.js" */
/** @import { Feed } from "./feed.js" */
/** @import { Instance, Listing } from "./types.js" */

/** Beyond this many, a cell has room for its shape alone. */
const MOST_LABELLED = 90;

/**
 * Why an instance may not be serving, if there is a sign of that.
 * @param {Instance} instance
 */
function ailment({ power, health }) {
  if (power === "stopped" || power === "deallocated") return power;
  return health === "unhealthy" ? health : health === "unknown" && "no answer to its probe";
}

/**
 * An instance that is being worked on is expected to be down, and is no cause for alarm.
 * @param {Instance} instance
 */
const isAiling = (instance) => Boolean(ailment(instance)) && lookOf(instance.stage).tone !== "busy";

/** @param {Instance} instance */
function facts(instance) {
  const { version, image, health, stale } = instance;
  const runs = version ?? (image && shortImage(image));
  return [
    runs,
    ailment(instance) || health,
    stale && "stale",
    instance.protected && "protected",
    instance.extra && "extra",
  ]
    .filter(Boolean)
    .join(", ");
}

/** @param {{ instance: Instance, isStop: boolean, isChosen: boolean, isLabelled: boolean }} cell Tab lands on the stop */
function cell({ instance, isStop, isChosen, isLabelled }) {
  const { id, stage, version } = instance;
  const { label, tone, shape } = lookOf(stage);
  return h(
    "div",
    {
      class: `cell ${isAiling(instance) && tone === "good" ? "idle" : tone} ${stage} ${isAiling(instance) ? "ailing" : ""}`,
      role: "option",
      tabindex: isStop ? 0 : -1,
      title: [`Instance ${id}: ${label}`, facts(instance)].filter(Boolean).join(", "),
      "aria-selected": isChosen,
      "data-id": id,
    },
    icon(shape),
    // VMs' names differ at the end.
    isLabelled &&
      h(
        "span",
        { "aria-hidden": true },
        h("b", {}, instance.extra ? "extra" : id.length > 18 ? `…${id.slice(-16)}` : id),
        h("small", {}, version),
      ),
  );
}

/** @param {() => void} redraw */
export function instanceGrid(redraw) {
  /** @type {string | undefined} */
  let chosenId;

  /** @param {HTMLElement} grid */
  const listen = (grid) =>
    grid.addEventListener("focusin", ({ target }) => {
      chosenId = /** @type {HTMLElement} */ (target).dataset.id;
      redraw();
    });

  /**
   * @param {Instance[]} unsorted
   * @param {(id: string) => Content} offer
   */
  function cells(unsorted, offer) {
    const all = unsorted.toSorted((a, b) => byName(a.zone ?? "", b.zone ?? "") || byName(a.id, b.id));
    const chosen = all.find(({ id }) => id === chosenId);
    const isLabelled = all.length <= MOST_LABELLED;
    const labels = all.some(({ id }) => id.length > 5) ? "named" : "numbered";
    const place = (/** @type {Instance} */ instance) =>
      lazy(
        instance.id,
        { instance, isStop: instance === (chosen ?? all[0]), isChosen: instance === chosen, isLabelled },
        cell,
      );
    const zones = grouped(all, ({ zone }) => (zone ? `Zone ${zone}` : "No zone")).map(([zone, instances]) =>
      h(
        "div",
        { key: zone, class: "zone", role: "group", "aria-label": zone },
        h("span", { "aria-hidden": true }, zone, h("small", {}, counted(instances.length, "instance"))),
        h("div", {}, instances.map(place)),
      ),
    );
    return [
      h(
        "div",
        {
          class: `grid ${isLabelled ? labels : "dense"}`,
          role: "listbox",
          "aria-label": "Instances by zone",
          onkeydown: move,
          attached: listen,
        },
        zones,
      ),
      h(
        "div",
        { class: "key" },
        legend(all),
        h(
          "p",
          { class: "chosen" },
          chosen
            ? [
                describe(chosen),
                (chosen.stage === "failed" || isAiling(chosen)) &&
                  h("span", { class: "offer" }, offer(chosen.id)),
              ]
            : h(
                "span",
                { class: "quiet" },
                "Choose an instance for its details. The arrow keys move between them.",
              ),
        ),
      ),
    ];
  }

  /**
   * @param {Feed<Listing | null>} listing
   * @param {(id: string) => Content} offer what can be done about a chosen instance that has failed or is down
   */
  return ({ value, problem }, offer) =>
    panel(
      "Instances",
      value && ["listed ", ago(value.listed_at)],
      problem?.isAnswer && notice("held", "They cannot be listed just now. ", prose(problem.message)),
      value?.items.length
        ? cells(value.items, offer)
        : !problem && h("p", { class: "quiet" }, value ? "There are none." : "Listing…"),
    );
}

/** @param {Instance[]} all */
function legend(all) {
  const stages = grouped(all, ({ stage }) => stage).sort(
    ([a], [b]) => INSTANCE_STATES.indexOf(a) - INSTANCE_STATES.indexOf(b),
  );
  const ailing = all.filter(isAiling).length;
  return h(
    "ul",
    { class: "legend" },
    stages.map(([stage, { length }]) => {
      const { label, tone, shape } = lookOf(stage);
      return h(
        "li",
        { key: stage },
        h("span", { class: `cell ${tone} ${stage}` }, icon(shape)),
        `${length} ${label.toLowerCase()}`,
      );
    }),
    ailing > 0 && h("li", {}, h("span", { class: "cell idle ailing" }), `${ailing} unhealthy or off`),
  );
}

/** @param {Instance} instance */
const describe = (instance) => [
  h("strong", {}, `Instance ${instance.id}`),
  badge(lookOf(instance.stage)),
  h("span", { class: "quiet" }, facts(instance)),
  instance.reason && h("span", { class: "reason" }, prose(instance.reason)),
];

/** @param {KeyboardEvent} event */
function move(event) {
  const cells = [.../** @type {HTMLElement} */ (event.currentTarget).querySelectorAll("div")].filter(
    (it) => it.dataset.id,
  );
  const at = cells.findIndex((cell) => cell === event.target);
  const from = cells[at];
  if (!from || event.altKey || event.ctrlKey || event.metaKey) return;
  /** Rows wrap where the window has them wrap, so up and down go by where cells are drawn. */
  const nextRow = (/** @type {HTMLElement[]} */ onward) => {
    const top = onward.find((cell) => cell.offsetTop !== from.offsetTop)?.offsetTop;
    const away = (/** @type {HTMLElement} */ cell) => Math.abs(cell.offsetLeft - from.offsetLeft);
    return onward.filter((cell) => cell.offsetTop === top).sort((a, b) => away(a) - away(b))[0];
  };
  const to = {
    ArrowLeft: () => cells[at - 1],
    ArrowRight: () => cells[at + 1],
    ArrowUp: () => nextRow(cells.slice(0, at).reverse()),
    ArrowDown: () => nextRow(cells.slice(at)),
    Home: () => cells[0],
    End: () => cells.at(-1),
  }[event.key];
  if (!to) return;
  event.preventDefault();
  to()?.focus();
}
