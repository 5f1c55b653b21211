// A run's checks. A detail may be a guest's or a webhook's own words, so it is never read as `prose`.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { ago, badge, panel } from "./parts.js";
import { counted, figure, lookOf } from "./words.js";

/** @import { Check, Comparison, Run } from "./types.js" */

/** @param {Run} run */
export const checksPanel = ({ checks = [] }) =>
  checks.length > 0 && panel("Checks", counted(checks.length, "check"), checkList(checks));

/** @param {Check[]} checks */
export const checkList = (checks) => h("ul", { class: "checks" }, checks.map(item));

/** @param {Check} check */
export const describeCheck = ({ kind, when }) => `${kind}, ${when.replaceAll("_", " ")}`;

/** @param {Check} check */
function item(check) {
  const { name, state, detail, checked_at, comparison } = check;
  return h(
    "li",
    { key: name },
    h(
      "div",
      { class: "state" },
      h("strong", {}, name),
      badge(lookOf(state)),
      h("span", { class: "quiet" }, describeCheck(check), checked_at && [" · ", ago(checked_at)]),
    ),
    detail && h("p", { class: "detail" }, detail),
    comparison && [h("p", { class: "evidence" }, evidence(comparison)), chart(name, comparison.chart)],
  );
}

/**
 * @param {number} share
 * @param {"exceptZero" | "never"} signDisplay
 */
const percent = (share, signDisplay = "exceptZero") =>
  share.toLocaleString("en", { style: "percent", signDisplay });

/** @param {Comparison} it */
function evidence(it) {
  const values = `${figure(it.new_value)} on ${counted(it.new_count, "new instance")}, ${figure(it.old_value)} on ${it.old_count} old`;
  // A percentage of nothing would mislead.
  const hasBase = it.old_value !== 0;
  return [
    h("strong", {}, `Stage ${it.stage}: ${it.is_worse ? "the new instances are worse" : "no harm seen"}. `),
    values,
    hasBase ? `: ${percent(it.change)}, between ${percent(it.low)} and ${percent(it.high)}.` : ".",
    hasBase && !it.is_worse && ` A harm of up to ${percent(it.could_miss, "never")} could have been missed.`,
  ];
}
