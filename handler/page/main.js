// The frame: who is asking, which screen the address names, and whether the server is there.

import { api, keepToken, shareToken, tokenState } from "./api.js";
import { h, render } from "./dom.js";
import { Feed } from "./feed.js";
import { fleetScreen } from "./fleet.js";
import { icon, notice, prose, runLink } from "./parts.js";
import { runScreen } from "./run.js";
import { clock, nameOf, span } from "./words.js";

/** @import { Problem } from "./api.js" */
/** @import { Content } from "./dom.js" */
/** @import { Caller } from "./types.js" */

/**
 * @typedef {Pick<Feed<unknown>, "value" | "problem" | "heardAt" | "refresh" | "stop">} AnyFeed
 * @typedef {object} Screen
 * @property {[AnyFeed, ...AnyFeed[]]} feeds the first is the one without which there is nothing to show
 * @property {(caller: Caller | undefined) => Content} view
 */

const THEME = "rollset-theme";
/** The address that this tab last showed. The link that `serve` prints comes back to it. */
const VIEW = "rollset-view";
const root = /** @type {HTMLElement} */ (document.getElementById("app"));
const caller = new Feed(api.me, () => 300_000, redraw);
/** The fleet as it was last filtered and sorted. */
let fleetLink = "#/";
/** How far down this entry of the history was, until its screen has been drawn again. */
let scrollWanted = 0;
let isDrawDue = false;
let screen = open();

/** Opens the screen that the address names. */
function open() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) {
    keepToken(token);
    history.replaceState(null, "", sessionStorage.getItem(VIEW) ?? "#/");
  }
  sessionStorage.setItem(VIEW, location.hash || "#/");
  scrollWanted = history.state?.scroll ?? 0;
  const query = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  const target = query.get("target");
  const opened = target
    ? runScreen(target, query.get("run"), redraw)
    : fleetScreen(query, redraw, (link) => {
        history.replaceState(history.state, "", (fleetLink = link));
        sessionStorage.setItem(VIEW, link);
      });
  if (token !== null || !caller.value) caller.refresh();
  opened.feeds[0].refresh();
  return opened;
}

function refresh() {
  [caller, ...screen.feeds].forEach((feed) => feed.refresh());
}

function redraw() {
  if (isDrawDue) return;
  isDrawDue = true;
  queueMicrotask(() => {
    isDrawDue = false;
    render(root, frame());
    if (scrollWanted > 0 && screen.feeds[0].value) {
      scrollTo(0, scrollWanted);
      scrollWanted = 0;
    }
    document.title = `${root.querySelector("h1")?.textContent ?? "Loading"} · rollset`;
  });
}

function frame() {
  const { value, problem, heardAt } = screen.feeds[0];
  const isStale = Boolean(value && problem);
  // The server is there, and has said that it has no such thing.
  const isUnknown = !value && (problem?.status === 404 || problem?.status === 400);
  let body;
  if (problem?.signIn) body = signIn(problem);
  else if (value) body = screen.view(caller.value);
  else if (problem?.status === 404) body = unknown();
  else if (problem) body = [h("h1", {}, "Nothing to show"), notice("bad", prose(problem.message))];
  else body = h("p", { class: "quiet" }, "Loading…");

  return [
    h(
      "header",
      { class: "top" },
      h("a", { class: "brand", href: fleetLink }, h("img", { src: "/assets/icon.svg", alt: "" }), "rollset"),
      h("nav", {}, h("a", { href: fleetLink }, "Fleet")),
      h(
        "span",
        { class: `link ${problem && !isUnknown ? "bad" : "good"}` },
        problem && !isUnknown
          ? [icon("cross"), problem.signIn ? "Signed out" : "Not live"]
          : (heardAt > 0 || isUnknown) && [icon("pulse"), "Live"],
      ),
      caller.value && h("span", { class: "caller quiet" }, describe(caller.value)),
      h(
        "button",
        { class: "plain", onclick: switchTheme, "aria-label": "Switch between light and dark" },
        icon("shade"),
      ),
    ),
    h(
      "div",
      { class: "lost", role: "alert" },
      value !== undefined && problem && !problem.signIn && lost(problem, heardAt),
    ),
    h("main", { class: isStale ? "screen stale" : "screen", tabindex: -1 }, body),
  ];
}

function unknown() {
  const query = new URLSearchParams(location.hash.replace(/^[^?]*/, ""));
  const [target, run] = [query.get("target") ?? "", query.get("run")];
  const words = run
    ? [`Run ${run} is no longer kept. `, h("a", { href: runLink(target) }, "Show the current run")]
    : "rollset has had no run for it yet. A campaign's set gets one when its wave starts, and this page then shows it.";
  return [h("h1", {}, nameOf(target)), notice("idle", words)];
}

/** @param {Caller} caller */
function describe({ actor, roles }) {
  const held = roles.filter((role) => role !== "Reader" || roles.length === 1);
  return [actor, held.join(" and ") || "no role"].filter(Boolean).join(" · ");
}

/**
 * @param {Problem} problem
 * @param {number} heardAt
 */
const lost = (problem, heardAt) =>
  notice(
    "bad",
    h(
      "strong",
      {},
      problem.isAnswer ? `Not live: ${problem.message.replace(/\.?$/, ".")}` : "Lost the server.",
    ),
    ` This is how things stood at ${clock(heardAt)}`,
    // An alert is read out whenever it changes.
    h("span", { "aria-hidden": true }, `, ${span(Date.now() - heardAt)} ago`),
    ". Still trying.",
  );

const WHY_SIGN_IN = {
  none: "This dashboard can change your fleet, so it needs the token of the `rollset serve` that it belongs to.",
  unproven:
    "That is not this server's token. Copy the whole line that starts with `Dashboard:` from its terminal.",
  proven:
    "The server has restarted, and has a new token. Its terminal shows it. Set `ROLLSET_TOKEN` to keep one.",
};

/** @param {Problem} problem */
function signIn(problem) {
  /** @param {SubmitEvent} event */
  const submit = (event) => {
    event.preventDefault();
    const typed = `${new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")}`;
    keepToken(typed.replace(/^.*#token=/, ""));
    refresh();
  };
  const back = new URLSearchParams({ post_login_redirect_uri: `/${location.hash}` });
  return h(
    "form",
    { class: "sign-in panel", onsubmit: submit },
    h("h1", {}, "Sign in"),
    h(
      "p",
      { role: "status" },
      prose(problem.signIn === "token" ? WHY_SIGN_IN[tokenState()] : problem.message),
    ),
    problem.signIn === "entra"
      ? h("a", { href: `/.auth/login/aad?${back}` }, "Sign in with Microsoft Entra ID")
      : [
          h(
            "label",
            {},
            prose("The token, or the whole address, that `rollset serve` printed"),
            h("input", { name: "token", type: "password", required: true, autocomplete: "off" }),
          ),
          h("button", { class: "primary" }, "Sign in"),
        ],
  );
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (dataset.theme = isDark ? "light" : "dark"));
}

addEventListener("hashchange", () => {
  screen.feeds.forEach((feed) => feed.stop());
  screen = open();
  redraw();
  scrollTo(0, 0);
  root.querySelector("main")?.focus({ preventScroll: true });
});
// The browser would restore the position before there is anything to scroll.
history.scrollRestoration = "manual";
addEventListener("click", () => history.replaceState({ scroll: scrollY }, ""), { capture: true });
shareToken(refresh);
addEventListener("keydown", (event) => {
  const filter = document.getElementById("filter");
  if (event.key !== "/" || !filter || event.target === filter || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  filter.focus();
});
addEventListener("online", refresh);
document.addEventListener("visibilitychange", refresh);
// Ages and countdowns move between answers.
setInterval(() => document.hidden || redraw(), 1000);
document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
redraw();
