// The five control buttons. Each keeps its position in every state, so that a live update never moves one
// under the pointer. Each names the run that was on screen when it was pressed, and the server decides
// whether it applies.

import { Problem, api } from "./api.js";
import { approvalEffect, rollbackTable, waveToApprove } from "./campaign.js";
import { describeCheck } from "./checks.js";
import { h } from "./dom.js";
import { brief, changeTable, icon, notice, prose } from "./parts.js";
import { counted, lookOfRun } from "./words.js";

/** @import { Aim } from "./api.js" */
/** @import { Caller, Campaign, Check, Control, DryRun, Role, Status } from "./types.js" */

/**
 * @typedef {{ status: Status, name: string, caller: Caller | undefined, isLive: boolean }} Situation
 * @typedef {object} Order A control on its way to the server.
 * @property {Control} control
 * @property {Aim} aim
 * @property {string} id stays the same if it is sent again, so that it cannot count twice
 * @property {string} name
 * @property {Status} status as it was on screen
 * @property {string | undefined} wave the one that was on screen, so that an approval passes no later one
 * @property {Check[]} failed the checks that a `resume` could override
 * @property {Set<string>} overrides those that the person has chosen to
 * @property {DryRun | Problem} [dryRun]
 * @property {Problem | undefined} [problem]
 */

/** @type {Record<Control, { label: string, shape: string, role: Role }>} */
const CONTROLS = {
  approve: { label: "Approve", shape: "tick", role: "Approver" },
  pause: { label: "Pause", shape: "pause", role: "Operator" },
  resume: { label: "Resume", shape: "play", role: "Operator" },
  cancel: { label: "Cancel", shape: "stop", role: "Operator" },
  rollback: { label: "Roll back", shape: "back", role: "Operator" },
};

/** @type {Partial<Record<Control, { verb: string, answer: string }>>} The words of the controls that ask first. */
const QUESTIONS = {
  approve: { verb: "Approve", answer: "Approve" },
  resume: { verb: "Resume", answer: "Resume" },
  cancel: { verb: "Cancel the run of", answer: "Cancel the run" },
  rollback: { verb: "Roll back", answer: "Roll back" },
};

/** @param {Check} check */
const hasFailed = ({ state }) => state === "failed" || state === "timed_out";

/** @param {Control} control */
const isDestructive = (control) => control === "cancel" || control === "rollback";

/**
 * Why a control is not on offer, if it is not.
 * @param {Control} control
 * @param {Situation} situation
 */
function obstacle(control, { status, caller, isLive }) {
  const { role } = CONTROLS[control];
  if (!isLive || !caller) return "The server does not answer.";
  if (!caller.roles.includes(role)) return `It takes the ${role} role.`;
  if (!caller.allowed_actions.includes(control)) return "ROLLSET_ALLOWED_ACTIONS leaves it out.";
  if (!status.controls?.includes(control))
    return `It would have no effect on this run, which is ${lookOfRun(status.run).label.toLowerCase()}.`;
  return null;
}

/**
 * @param {() => void} redraw
 * @param {(control: Control) => Promise<void>} steered fetches what an accepted control has done
 */
export function controls(redraw, steered) {
  /** @type {Order | undefined} */
  let unconfirmed;
  /** @type {Order | undefined} */
  let answered;
  let isSending = false;

  /**
   * @param {Control} control
   * @param {Situation} situation
   */
  async function press(control, { status, name }) {
    const aim = { target: status.target, run_id: status.run.id };
    const id = `page-${crypto.randomUUID()}`;
    const failed = control === "resume" ? (status.run.checks ?? []).filter(hasFailed) : [];
    const wave = control === "approve" && "sets" in status ? waveToApprove(status) : undefined;
    /** @type {Order} */
    const order = { control, aim, id, name, status, wave, failed, overrides: new Set() };
    // Pausing is harmless and may be urgent, and resuming from a pause only undoes it.
    if (control === "pause" || (control === "resume" && status.run.state === "paused"))
      return send(order, "");
    [unconfirmed, answered] = [order, undefined];
    redraw();
    if (control === "rollback") {
      order.dryRun = await api.plan(control, aim).then(({ items }) => items[0] ?? {}, Problem.from);
      redraw();
    }
  }

  /**
   * @param {Order} order
   * @param {string} note
   */
  async function send(order, note) {
    if (isSending) return;
    [isSending, answered] = [true, undefined];
    redraw();
    const override = order.overrides.size > 0 && { override: [...order.overrides] };
    const wave = order.wave && { wave: order.wave };
    const request = { ...order.aim, request_id: order.id, ...(note && { note }), ...override, ...wave };
    order.problem = await api.control(order.control, request).then(() => undefined, Problem.from);
    if (!order.problem) await steered(order.control);
    [isSending, answered] = [false, order];
    if (!order.problem && order === unconfirmed) close();
    redraw();
  }

  const close = () => document.querySelector("dialog")?.close();

  /** @param {Situation} situation */
  function buttons(situation) {
    const button = (/** @type {Control} */ control) => {
      const { label, shape } = CONTROLS[control];
      const why = obstacle(control, situation);
      // After a halt, resuming is one choice among three, and is not to be suggested.
      const isNext =
        control === "approve" || (control === "resume" && situation.status.run.state === "paused");
      const kind = isDestructive(control) ? "danger" : isNext && "primary";
      // Unlike `disabled`, this leaves focus where it is.
      const props = {
        "aria-disabled": Boolean(why) || isSending,
        title: why ?? consequence(control, situation.status),
      };
      const onclick = () => why || isSending || press(control, situation);
      return h("button", { key: control, class: kind, ...props, onclick }, icon(shape), label);
    };
    const all = /** @type {Control[]} */ (Object.keys(CONTROLS));
    return h("div", { class: "controls", role: "group", "aria-label": "Controls" }, all.map(button));
  }

  /** @param {Status} status what became of a control is shown only above the run that it was for */
  function outcome({ run }) {
    const order = answered !== unconfirmed && answered?.aim.run_id === run.id && answered;
    return h("div", { class: "outcome", role: "status" }, order && verdict(order));
  }

  function dialog() {
    const order = unconfirmed;
    const question = order && QUESTIONS[order.control];
    if (!order || !question) return null;
    const isOverride = order.overrides.size > 0;
    /** @param {SubmitEvent} event */
    const onsubmit = (event) => {
      event.preventDefault();
      send(order, `${new FormData(/** @type {HTMLFormElement} */ (event.target)).get("note")}`.trim());
    };
    const onclose = () => {
      if (unconfirmed === order) unconfirmed = undefined;
      redraw();
    };
    return h(
      "dialog",
      {
        key: order.id,
        "aria-labelledby": "question",
        onclose,
        attached: (/** @type {HTMLDialogElement} */ it) => it.showModal(),
      },
      h(
        "form",
        { onsubmit },
        h("h2", { id: "question" }, `${question.verb} ${order.name}?`),
        h("p", { class: "consequence" }, consequence(order.control, order.status)),
        order.control === "rollback" && preview(order.dryRun),
        order.failed.length > 0 && overrideChoices(order, redraw),
        h(
          "label",
          {},
          isOverride ? "Why, for the history (required)" : "Note for the history (optional)",
          h("input", {
            name: "note",
            autocomplete: "off",
            required: isOverride,
            pattern: isOverride && ".*\\S.*",
          }),
        ),
        h("div", { class: "refusal", role: "alert" }, order.problem && verdict(order)),
        h(
          "div",
          { class: "answers" },
          h("small", {}, `Run ${order.aim.run_id}`),
          h("button", { type: "button", autofocus: true, onclick: close }, "Leave it"),
          h(
            "button",
            {
              key: "answer",
              class: isOverride || isDestructive(order.control) ? "danger solid" : "primary",
              "aria-disabled": isSending,
            },
            isOverride ? "Override and resume" : question.answer,
          ),
        ),
      ),
    );
  }

  return { buttons, outcome, dialog };
}

/**
 * None is chosen to begin with, so that the default is to ask each check again.
 * @param {Order} order
 * @param {() => void} redraw
 */
function overrideChoices({ failed, overrides }, redraw) {
  const choice = (/** @type {Check} */ check) => {
    const onchange = () => {
      if (!overrides.delete(check.name)) overrides.add(check.name);
      redraw();
    };
    return h(
      "div",
      { key: check.name, class: "choice" },
      h("label", {}, h("input", { type: "checkbox", onchange }), `Override ${check.name}`),
      h("p", { class: "quiet" }, check.detail ?? describeCheck(check)),
    );
  };
  return h(
    "div",
    { class: "choices", role: "group", "aria-label": "Checks that failed" },
    failed.map(choice),
  );
}

/**
 * @param {Control} control
 * @param {Status} status
 */
function consequence(control, status) {
  const isCampaign = "sets" in status;
  const { instances, stages = [], checks = [] } = status.run;
  if (control === "pause") return "Nothing new is started. What is in flight is finished.";
  if (control === "approve") {
    if (isCampaign) return approvalEffect(status);
    const next = stages.find((stage) => stage.state === "pending" && stage.approval);
    const hold = next ? ` It holds again at ${counted(next.instances, "instance")}.` : "";
    return `The run goes on, with ${counted(instances.pending, "instance")} left to get the change.${hold}`;
  }
  if (control === "resume") {
    if (status.run.state === "paused") return "The run goes on from where it was paused.";
    const again = "The same change is tried again, first where it failed.";
    return checks.some(hasFailed)
      ? `${again} Each check that failed is asked again. One that you override counts as passed for the rest of this run, whatever it would say.`
      : again;
  }
  if (control === "cancel") {
    return `It stops for good, once what is in flight has ended. Nothing is undone: ${isCampaign ? "each" : "the"} model stays as it is, and scale-out will use it.`;
  }
  const what = isCampaign
    ? "Every set that this campaign has started is rolled back, the last waves first."
    : "The newest model that was seen to work is restored, on the set and on the instances that lack it.";
  return `${what} It waits for no window, soak or approval.`;
}

/** @param {DryRun | Problem | undefined} dryRun */
function preview(dryRun) {
  if (!dryRun) return h("p", { class: "quiet" }, "Working out what that would change…");
  if (dryRun instanceof Problem) return notice("held", "There is no preview. ", prose(dryRun.message));
  if ("sets" in dryRun) return rollbackTable(/** @type {Campaign} */ (dryRun));
  const {
    destination,
    changes = [],
    instances,
    notes = [],
    refusal,
    refusals = [],
    checks = [],
    likely_time,
  } = dryRun;
  return [
    destination && h("p", {}, h("strong", {}, "It goes back to ", brief(destination), ".")),
    changes.length > 0 && changeTable(changes),
    instances && h("p", { class: "cost" }, h("strong", {}, cost(instances))),
    checks.length > 0 &&
      h(
        "p",
        { class: "asked" },
        `Checks: ${checks.map((it) => `${it.name} (${describeCheck(it)})`).join(", ")}.`,
      ),
    likely_time && h("p", { class: "time" }, `It is likely to take about ${likely_time}.`),
    notes.map((note) => notice("idle", prose(note))),
    [refusal, ...refusals].map((why) => why && notice("held", "It would be refused: ", prose(why))),
  ];
}

/** @param {NonNullable<DryRun["instances"]>} instances */
function cost(instances) {
  const actions = /** @type {const} */ (["delete", "replace", "reimage", "update"]).filter(
    (action) => (instances[action] ?? 0) > 0,
  );
  const words = actions.map((action) => `${instances[action]} to ${action}`).join(", ");
  return `Of ${counted(instances.total, "instance")}: ${words || "none to touch"}.${words && ` At least ${instances.fewest_serving} will serve.`}`;
}

/** @param {Order} order */
function verdict({ control, aim, problem }) {
  const { label } = CONTROLS[control];
  if (!problem) return h("p", { class: "quiet" }, `${label}: accepted for run ${aim.run_id}.`);
  // A reply can be lost after the control has been stored.
  const isRefusal = problem.status >= 400 && problem.status < 500;
  const lead = isRefusal
    ? `${label}: refused. `
    : `${label}: it may or may not have arrived; see the timeline. `;
  return notice("bad", h("strong", {}, lead), prose(problem.message));
}
