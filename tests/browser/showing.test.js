// The built page, given canned answers.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import axe from "axe-core";

import { control, eventually, follow, launch, offered, region, setNames, visit } from "./browser.js";
import { canned } from "./canned.js";
import { startWorld } from "./world.js";

/** @import { Page } from "playwright-core" */
/** @import { Role, RunState } from "../../handler/page/types.js" */

const [browser, world] = await Promise.all([launch(), startWorld()]);
const { address } = world;
after(() => Promise.all([browser.close(), world.stop()]));

/** @type {(page: Page) => Promise<void>} Coming back to the tab asks for everything at once. */
const comeBack = (page) => page.evaluate(() => void document.dispatchEvent(new Event("visibilitychange")));

test("among more sets than fit a page of the API, those that need a person come first", async () => {
  const { sets, prepare } = canned(1200);
  await visit(browser, { address, prepare }, async (page) => {
    const first = async (/** @type {number} */ count) => (await setNames(page)).slice(0, count);
    await page.getByRole("heading", { name: "4 sets need a person" }).waitFor();
    assert.deepEqual(await first(6), ["set-1199", "set-1198", "set-1197", "set-1196", "set-3", "set-1195"]);
    assert.equal((await setNames(page)).length, 100);

    await page.locator(".sets tbody a").nth(1).focus();
    Object.assign(sets[1198] ?? {}, { state: "running" });
    await comeBack(page);
    await eventually(() => first(2), ["set-1199", "set-1197"]);
    assert.equal(await page.locator(":focus").textContent(), "set-1198");

    await page.getByRole("button", { name: "Drifted" }).click();
    assert.deepEqual(await setNames(page), ["set-3"]);
    await page.getByRole("button", { name: "Drifted" }).click();
    await page.getByLabel("Filter").fill("PROD/set-99");
    await page.getByRole("button", { name: "Set", exact: true }).dblclick();
    await page.reload();
    await eventually(() => first(2), ["set-999", "set-998"]);
    assert.equal((await setNames(page)).at(-1), "set-99");

    await page.getByLabel("Filter").clear();
    await page.getByRole("button", { name: "Show more" }).click();
    assert.equal((await setNames(page)).length, 1000);
  });
});

test("a thousand instances are one tab stop, and each stage has a shape of its own", async () => {
  const { prepare } = canned(1000);
  await visit(browser, { address, prepare }, async (page) => {
    await follow(page, "set-0");
    await eventually(() => page.locator("[role=option]").count(), 1000);
    assert.equal(await page.locator("[role=option][tabindex='0']").count(), 1);
    const shapes = await page
      .locator(".legend use")
      .evaluateAll((uses) =>
        uses.map((use) => document.querySelector(`${use.getAttribute("href")}`)?.innerHTML),
      );
    assert.equal(new Set(shapes.filter(Boolean)).size, 9);
    await page.getByTitle(/^Instance 6:/).click();
    assert.match(await page.locator(".chosen").innerText(), /Instance 6\s+Failed[^]*reports unhealthy/);
  });
});

test("the allow-list withholds a control, and one that gets no answer says so", async () => {
  const { me, status, prepare } = canned(20);
  status.run.state = "paused";
  await visit(browser, { address, prepare }, async (page) => {
    await follow(page, "set-0");
    await eventually(() => offered(page), ["Resume", "Cancel", "Roll back"]);
    me.allowed_actions = ["resume"];
    await comeBack(page);
    await eventually(() => offered(page), ["Resume"]);

    // No control is canned, so this one gets no answer.
    await control(page, "Resume").click();
    await page.getByRole("status").getByText("may or may not have arrived").waitFor();
  });
});

test("a request that failed yesterday needs nobody, and on a phone a cell is large enough to touch", async () => {
  const { sets, prepare } = canned(200);
  Object.assign(sets.find((set) => set.state === "failed") ?? {}, { ended_at: "2020-01-01T00:00:00Z" });
  await visit(browser, { address, prepare, viewport: { width: 390, height: 844 } }, async (page) => {
    await page.getByRole("heading", { name: "3 sets need a person" }).waitFor();
    await follow(page, "set-0");
    assert.ok(((await page.getByRole("option").first().boundingBox())?.width ?? 0) >= 30);
  });
});

test("Back returns to where the fleet was scrolled to, and an empty fleet has an example", async () => {
  const { sets, prepare } = canned(80);
  await visit(browser, { address, prepare }, async (page) => {
    await page.getByRole("link", { name: "set-60" }).scrollIntoViewIfNeeded();
    const position = await page.evaluate(() => scrollY);
    await follow(page, "set-60");
    await region(page, "Timeline").waitFor();
    await page.goBack();
    await eventually(() => page.evaluate(() => scrollY), position);
    assert.ok(position > 1000);
    sets.length = 0;
    await page.getByText("rollset configure web -g prod").waitFor();
  });
});

test("when Azure's session has run out, it offers to sign in again and come back", async () => {
  const prepare = (/** @type {Page} */ page) =>
    page.route("**/api/v1/**", (route) => route.fulfill({ status: 401 }));
  await visit(browser, { address: new URL("/#/?show=person", address).href, prepare }, async (page) => {
    const link = await page.getByRole("link", { name: "Entra" }).getAttribute("href");
    assert.equal(link, "/.auth/login/aad?post_login_redirect_uri=%2F%23%2F%3Fshow%3Dperson");
  });
});

for (const colorScheme of /** @type {const} */ (["light", "dark"])) {
  test(`axe finds no fault with any screen in ${colorScheme}`, async () => {
    const { status, checks, prepare } = canned(14);
    status.run.state = "halted";
    checks.push({ name: "pager", when: "always", kind: "alerts", state: "failed", detail: "5xx is firing" });
    await visit(browser, { address, prepare, colorScheme }, async (page) => {
      await page.evaluate(axe.source);
      const audit = async () => {
        // It would fetch the style sheets again, which the page's policy forbids.
        const { violations } = /** @type {axe.AxeResults} */ (
          await page.evaluate("axe.run({ preload: false })")
        );
        assert.deepEqual(
          violations.flatMap(({ nodes }) => nodes.map((node) => `${node.html}: ${node.failureSummary}`)),
          [],
        );
      };
      await region(page, "Sets").waitFor();
      await audit();
      await follow(page, "web 1.1.0");
      await region(page, "Wave 0").waitFor();
      await audit();
      await follow(page, "set-0");
      await page.getByRole("option").first().click();
      await page.getByRole("button", { name: "Show why" }).click();
      await page.getByRole("group", { name: "serial log" }).waitFor();
      await page.getByText("Values").click();
      await audit();
      await control(page, "Resume").click();
      await page.getByLabel("Override pager").check();
      await audit();
      await page.getByRole("button", { name: "Leave it" }).click();
      await control(page, "Roll back").click();
      await page.getByRole("dialog").getByRole("table").waitFor();
      await audit();
    });
  });
}

test("any sequence of renders gives the last one's content, and keeps focus", async () => {
  await visit(browser, { address }, async (page) => {
    const mistakes = await page.evaluate(async (path) => {
      const { h, lazy, render } = /** @type {typeof import("../../handler/page/dom.js")} */ (
        await import(path)
      );
      const root = document.body.appendChild(document.createElement("div"));
      let seed = 1;
      const random = () => (seed = (seed * 48_271) % 2_147_483_647) / 2_147_483_647;
      const mistakes = [];
      for (let round = 0; round < 500; round += 1) {
        const buttons = root.querySelectorAll("button");
        const chosen = buttons[Math.floor(random() * buttons.length)];
        chosen?.focus();
        const title = `${round >> 2}`;
        const button = (/** @type {string} */ key) =>
          key < "f"
            ? h("button", { key, title }, key)
            : lazy(key, { title }, (props) => h("button", props, key));
        const drawn = [..."abcdefgh"].map((key) => ({ key, place: random() }));
        const keys = drawn
          .filter(({ place }) => place > 0.2)
          .sort((a, b) => a.place - b.place)
          .map(({ key }) => key);
        render(
          root,
          h(
            "p",
            { tabindex: -1 },
            keys.map((key) => [button(key), key < "d" && "."]),
          ),
        );
        const focus = chosen && keys.includes(`${chosen.textContent}`) ? chosen : root.firstChild;
        const isRight = root.textContent === keys.join("").replace(/[a-c]/g, "$&.");
        if (
          !isRight ||
          root.querySelector(`button:not([title="${title}"])`) ||
          (chosen && document.activeElement !== focus)
        )
          mistakes.push(round);
      }
      return mistakes;
    }, "/assets/dom.js");
    assert.deepEqual(mistakes, []);
  });
});
