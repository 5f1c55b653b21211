// Why instances failed. Each answer costs calls to Azure, so it is fetched when a person asks, and never polled.

import { Problem, api } from "./api.js";
import { checkList } from "./checks.js";
import { h } from "./dom.js";
import { ago, notice, panel, prose, runLink } from "./parts.js";
import { shortImage } from "./words.js";

/** @import { Content } from "./dom.js" */
/** @import { Caller, Diagnosis, Run } from "./types.js" */

const PORTAL = "https://portal.azure.com/";

/** @param {Caller | undefined} caller */
const mayDiagnose = (caller) => Boolean(caller?.roles.includes("Operator"));

/**
 * @param {string} target
 * @param {() => void} redraw
 */
export function diagnoses(target, redraw) {
  /** @type {{ run: string, answer?: Diagnosis[] | Problem } | undefined} */
  let asked;

  /**
   * @param {Run} run
   * @param {string | null} instance
   */
  async function ask(run, instance) {
    if (asked && !asked.answer) return;
    /** @type {NonNullable<typeof asked>} */
    const question = { run: run.id };
    asked = question;
    redraw();
    question.answer = await api.diagnoses(target, instance).then(({ items }) => items, Problem.from);
    redraw();
    if (instance) document.querySelector("[aria-label=Diagnosis]")?.scrollIntoView({ block: "nearest" });
  }

  /**
   * @param {Run} run
   * @param {Caller | undefined} caller
   * @param {string | null} instance with none, those that failed last
   */
  const button = (run, caller, instance) =>
    mayDiagnose(caller) &&
    h(
      "button",
      { class: "diagnose", onclick: () => ask(run, instance) },
      instance ? `Diagnose instance ${instance}` : "Show why instances failed",
    );

  /**
   * @param {Run} run
   * @param {Caller | undefined} caller
   */
  function view(run, caller) {
    const shown = asked?.run === run.id ? asked : undefined;
    // A rollback mends the instances that failed, and what was kept of them is then all that there is.
    if (!shown && run.instances.failed === 0 && run.state !== "rolled_back") return null;
    return panel(
      "Diagnosis",
      null,
      button(run, caller, null) ||
        h("p", { class: "quiet" }, "A diagnosis shows serial logs, so it takes the Operator role."),
      shown && answer(shown.answer, target),
    );
  }

  return { button, view };
}

/**
 * @param {Diagnosis[] | Problem | undefined} found
 * @param {string} target
 */
function answer(found, target) {
  if (found instanceof Problem) return notice("bad", "There is no diagnosis. ", prose(found.message));
  if (found?.length) return found.map((it) => diagnosis(it, target));
  const text = found ? "No failure is on record, and no instance is down." : "Asking Azure…";
  return h("p", { class: "quiet", role: "status" }, text);
}

/**
 * @param {Diagnosis} it
 * @param {string} target
 */
function diagnosis(it, target) {
  const statuses = it.statuses.map((status) => h("li", {}, status));
  /** @type {[string, Content][]} */
  const facts = [
    ["Reason", it.reason],
    ["Image", it.image && shortImage(it.image)],
    ["State", [it.power, it.health, it.zone && `zone ${it.zone}`].filter(Boolean).join(", ")],
    ["Address", it.private_ip],
    ["Statuses", statuses.length > 0 && h("ul", {}, statuses)],
  ];
  const when = it.failed_in
    ? ["as it failed in run ", h("a", { href: runLink(target, it.failed_in) }, it.failed_in), ", "]
    : "as it was read ";
  return h(
    "div",
    { key: `${it.instance} ${it.failed_in} ${it.taken_at}`, class: "diagnosis" },
    h(
      "div",
      { class: "state" },
      h("h3", {}, `Instance ${it.instance}`),
      h("span", { class: "quiet" }, `${it.name}, `, when, ago(it.taken_at)),
      it.portal_url.startsWith(PORTAL) &&
        h("a", { href: it.portal_url, target: "_blank", rel: "noreferrer" }, "Azure portal"),
    ),
    h(
      "dl",
      {},
      facts.map(([key, value]) => value && h("div", { key }, h("dt", {}, key), h("dd", {}, value))),
    ),
    it.checks.length > 0 && checkList(it.checks),
    it.notes.map((note) => notice("held", note)),
    it.serial_log !== null && serialLog(it.instance, it.serial_log),
  );
}

/**
 * @param {string} instance
 * @param {string} log
 */
function serialLog(instance, log) {
  if (log === "") return h("p", { class: "quiet" }, "Its serial log is empty.");
  const label = `The end of instance ${instance}'s serial log`;
  const attached = (/** @type {HTMLElement} */ pre) => (pre.scrollTop = pre.scrollHeight);
  return [
    h("p", { class: "quiet", "aria-hidden": true }, "The end of its serial log"),
    h("pre", { class: "log", role: "group", "aria-label": label, tabindex: 0, attached }, log),
  ];
}
