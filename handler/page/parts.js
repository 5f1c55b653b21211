// The small views that every screen uses.

import { h } from "./dom.js";
import { counted, shortImage, span } from "./words.js";

/** @import { Content } from "./dom.js" */
/** @import { Change, Counts, Retreat } from "./types.js" */
/** @import { Look, Tone } from "./words.js" */

/**
 * The address of a set or campaign: of one run, or with none of whichever is current.
 * @param {string} target
 * @param {string | null} [run]
 */
export const runLink = (target, run) => `#/run?${new URLSearchParams({ target, ...(run && { run }) })}`;

/** @param {string} shape a symbol in index.html */
export const icon = (shape) =>
  h("svg", { class: "icon", "aria-hidden": true }, h("use", { href: `#${shape}` }));

/** @param {Look} look */
export const badge = ({ label, tone, shape }) => h("span", { class: `badge ${tone}` }, icon(shape), label);

/** @param {string} time */
export const ago = (time) =>
  h("time", { datetime: time, title: time }, `${span(Date.now() - Date.parse(time))} ago`);

/**
 * An image by name and version. The version stays in one piece.
 * @param {string} image
 */
export const imageName = (image) =>
  h(
    "span",
    { class: "image", title: image },
    shortImage(image)
      .split(" ")
      .map((word) => h("span", {}, `${word} `)),
  );

const IMAGE_VERSION = /\/subscriptions\/\S+\/images\/[^/\s]+\/versions\/[\w.]*\w/gi;

/**
 * rollset's own sentences, in which backticks mark a command or a key.
 * @param {string} text
 */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? h("code", {}, part) : part));

/**
 * The same where room is short, with images by name and version.
 * @param {string} text
 */
export const brief = (text) => prose(text.replace(IMAGE_VERSION, shortImage));

/**
 * @param {Tone} tone
 * @param {Content[]} content
 */
export const notice = (tone, ...content) =>
  h(
    "p",
    { class: `notice ${tone}` },
    icon(tone === "bad" || tone === "held" ? "alert" : "dot"),
    h("span", {}, ...content),
  );

/**
 * A titled region. Focus falls back to it when something in it goes.
 * @param {string} title
 * @param {Content} aside
 * @param {Content[]} content
 */
export const panel = (title, aside, ...content) =>
  h(
    "section",
    { key: title, class: "panel", "aria-label": title, tabindex: -1 },
    h("div", { class: "panel-head" }, h("h2", {}, title), h("span", { class: "quiet" }, aside)),
    ...content,
  );

/**
 * @param {string[]} headings
 * @param {Content[][]} rows
 */
export const table = (headings, rows) =>
  h(
    "table",
    { class: "facts" },
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        headings.map((heading) => h("th", { scope: "col" }, heading)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((cells, key) =>
        h(
          "tr",
          { key },
          cells.map((cell) => h("td", {}, cell)),
        ),
      ),
    ),
  );

/**
 * Two values of one field. Image ids are cut to their ends, where they differ there.
 * @param {(string | null)[]} values
 */
export function contrast(...values) {
  const short = values.map((value) => value?.replace(IMAGE_VERSION, shortImage));
  return values.map((value, at) =>
    value === null
      ? h("span", { class: "quiet" }, "not set")
      : h("code", { title: value }, short[0] === short[1] ? value : short[at]),
  );
}

const COSTS = { none: "none", update: "update", reimage: "new OS disk", replace: "deleted and made anew" };

/** @param {Change[]} changes */
export const changeTable = (changes) =>
  table(
    ["Field", "From", "To", "Disruption"],
    changes.map((it) => [h("code", {}, it.field), ...contrast(it.old, it.new), COSTS[it.disruption]]),
  );

/**
 * A bar of parts, for the eye alone: words beside it must say the same.
 * @param {[tone: Tone, count: number][]} parts
 */
export const bar = (parts) =>
  h(
    "span",
    { class: "bar", "aria-hidden": true },
    parts.map(([tone, count], key) => count > 0 && h("span", { key, class: tone, "--share": count })),
  );

/**
 * How far a run has got with its instances.
 * @param {{ instances: Counts, direction?: Retreat | null }} run
 * @param {"brief" | "full"} length
 * @param {boolean} isWell whether the set is, since work done is no cause for green if it is not
 */
export function progress({ instances, direction }, length, isWell) {
  const { total, updated, in_progress, pending, failed, skipped, extra = 0 } = instances;
  if (updated + in_progress + pending + failed + skipped === 0) {
    return (
      total > 0 &&
      h(
        "span",
        { class: "quiet" },
        `${counted(total, "instance")}${length === "full" ? ", none to roll" : ""}`,
      )
    );
  }
  const others = Object.entries({
    ...(length === "full" && { "in progress": in_progress, pending }),
    failed,
    skipped,
    "extra for the surge": extra,
  });
  const words = others.filter(([, count]) => count > 0).map(([what, count]) => `, ${count} ${what}`);
  const lead =
    direction === "rolling_back"
      ? `${updated} restored`
      : `${updated} of ${total}${length === "brief" && words.length > 0 ? "" : " updated"}`;
  return h(
    "span",
    { class: "progress" },
    bar([
      [isWell ? "good" : "idle", updated],
      ["busy", in_progress],
      ["bad", failed],
      ["held", skipped],
      ["idle", total - updated - in_progress - failed - skipped],
    ]),
    h("span", {}, lead + words.join("")),
  );
}

/**
 * Sorts items into groups, which keep the order of their first members.
 * @template T, K
 * @param {T[]} items
 * @param {(item: T) => K} keyOf
 */
export function grouped(items, keyOf) {
  /** @type {Map<K, T[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return [...groups];
}
