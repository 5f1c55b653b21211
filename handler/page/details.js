// The panels of a run that only report.

import { h } from "./dom.js";
import { ago, badge, changeTable, contrast, notice, panel, prose, runLink, table } from "./parts.js";
import { clock, counted, isMoving, lookOf, shortImage, someOf } from "./words.js";

/** @import { Content } from "./dom.js" */
/** @import { Drift, Run, SetStatus, Status } from "./types.js" */

/** @param {Run} run */
export function planPanel({ changes, state }) {
  if (changes.length > 0) return panel("Plan", counted(changes.length, "change"), changeTable(changes));
  return panel(
    "Plan",
    null,
    h("p", { class: "quiet" }, `No change to the model${isMoving(state) ? " so far" : ""}.`),
  );
}

/** @param {Run} run */
export function stagesPanel({ stages = [] }) {
  const rows = stages.map(({ instances, bake, approval, state, bake_ends_at }, place) => [
    place + 1,
    instances,
    [bake !== "0s" && `bake ${bake}`, approval && "approval"].filter(Boolean).join(", then "),
    [badge(lookOf(state)), bake_ends_at && h("span", { class: "quiet" }, ` until ${clock(bake_ends_at)}`)],
  ]);
  return (
    rows.length > 0 && panel("Stages", null, table(["Stage", "Instances in all", "Then", "State"], rows))
  );
}

/** @param {SetStatus} status */
export function queuePanel({ target, queued }) {
  const rows = queued.map((run) => [h("a", { href: runLink(target, run.id) }, run.id), run.action, run.note]);
  return (
    rows.length > 0 &&
    panel("Queued", counted(rows.length, "request"), table(["Run", "Action", "Note"], rows))
  );
}

/** @param {Drift} drift */
export function driftPanel({ checked_at, drifted, deleted, fields, stale, other_images, error, notes }) {
  if (!drifted && !error && notes.length === 0) return null;
  const rows = fields.map(({ field, wanted, found }) => [h("code", {}, field), ...contrast(wanted, found)]);
  return panel(
    "Drift",
    ["checked ", ago(checked_at)],
    error && notice("bad", "It could not be checked: ", error),
    deleted && notice("bad", "The set has been deleted."),
    rows.length > 0 && table(["Field", "Wanted", "Found"], rows),
    stale.length > 0 && notice("held", `${someOf(stale)}: stale`),
    Object.entries(other_images).map(([image, ids]) =>
      notice("held", `${someOf(ids)}: on ${shortImage(image)}`),
    ),
    notes.map((note) => notice("idle", prose(note))),
  );
}

/** @param {Status} status */
export function detailsPanel(status) {
  const { target, run } = status;
  // Outputs differ by the kind of target, so they are shown as they come.
  const more =
    "sets" in status ? { image: status.image, images: status.images } : { ...status.outputs, id: null };
  return panel(
    "Details",
    null,
    tree({ note: run.note, run_id: run.id, request_id: run.request_id, target, ...more }),
  );
}

/**
 * Any JSON, less its empty parts.
 * @param {unknown} value
 * @returns {Content}
 */
function tree(value) {
  if (value === null || value === undefined) return null;
  if (typeof value !== "object") return `${value}`;
  const entries = Object.entries(value)
    .map(([key, part]) => ({ key, part: tree(part) }))
    .filter(({ part }) => part);
  if (entries.length === 0) return null;
  if (Array.isArray(value))
    return h(
      "ul",
      {},
      entries.map(({ key, part }) => h("li", { key }, part)),
    );
  return h(
    "dl",
    {},
    entries.map(({ key, part }) => h("div", { key }, h("dt", {}, key), h("dd", {}, part))),
  );
}
