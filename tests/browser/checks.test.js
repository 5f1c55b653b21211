// Checks, overrides and diagnoses on the built page.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import { control, follow, launch, reaches, region, visit } from "./browser.js";
import { canned } from "./canned.js";
import { imageOf, request, startWorld } from "./world.js";

const [browser, world] = await Promise.all([launch(), startWorld()]);
const { address } = world;
after(() => Promise.all([browser.close(), world.stop()]));

const MARKUP = "<img src=x onerror=alert(1)><a href=/>`here`</a>";

test("a script fails the canary, its diagnosis says why, and an override needs a reason", async () => {
  const spec = { boot_diagnostics: {} };
  await world.create(request("web", "1.0.0", { spec, rollout: {} }));
  const image = imageOf("web", "1.1.0");
  await world.intervene({ kind: "script", contains: "warm", image, exit_code: 3, error: MARKUP });
  await world.intervene({ kind: "append_serial_log", image, text: `${MARKUP}\n` });
  const checks = [{ name: "warm", when: "after_instance", command: { script: "warm" } }];
  await world.begin(request("web", "1.1.0", { spec, rollout: { max_unavailable: 5, checks } }));

  await visit(browser, { address }, async (page) => {
    await follow(page, "web");
    await reaches(page, "Halted");
    const listed = await region(page, "Checks").innerText();
    assert.match(listed, /warm\s+Failed\s+command, after instance/);
    assert.ok(listed.includes(MARKUP), listed);

    await page.getByRole("button", { name: "Show why instances failed" }).click();
    const log = page.getByRole("group", { name: "serial log" });
    assert.ok((await log.innerText()).endsWith(MARKUP));

    await control(page, "Resume").click();
    const dialog = page.getByRole("dialog");
    await dialog.getByLabel("Override warm").check();
    assert.equal(await page.locator("main img, main a[href='/']").count(), 0);
    for (const blank of ["", "  "]) {
      await dialog.getByLabel("Why").fill(blank);
      await dialog.getByRole("button", { name: "Override and resume" }).click();
      assert.equal(await dialog.locator("input:invalid").count(), 1);
    }
    assert.deepEqual(await world.versions("web"), { "1.0.0": 5, "1.1.0": 1 });
    await dialog.getByLabel("Why").fill("the script is wrong");
    await dialog.getByRole("button", { name: "Override and resume" }).click();
    await reaches(page, "Succeeded");
    assert.match(await region(page, "Checks").innerText(), /Overridden[^]*the script is wrong/);
    assert.deepEqual(await world.versions("web"), { "1.1.0": 6 });
  });
});

test("a comparison has its evidence in words, and a chart that breaks where there is no data", async () => {
  const { prepare } = canned(14);
  await visit(browser, { address, prepare }, async (page) => {
    await follow(page, "set-0");
    const panel = region(page, "Checks");
    assert.equal(
      await panel.locator(".evidence").innerText(),
      "Stage 1: no harm seen. 0.0208 on 2 new instances, 0.02 on 8 old: +4%, between -11% and +22%. " +
        "A harm of up to 22% could have been missed.",
    );
    const plot = panel.getByRole("img", { name: /new instances lie between 0.019 and 0.024/ });
    const pieces = async (/** @type {string} */ side) =>
      (await plot.locator(`path.${side}`).getAttribute("d"))?.match(/M/g)?.length;
    assert.deepEqual([await pieces("new"), await pieces("old")], [3, 1]);
    assert.ok(((await plot.locator("path.new").boundingBox())?.width ?? 0) > 300);
    await panel.getByText("Values").click();
    assert.equal(await panel.getByRole("cell", { name: "no data" }).count(), 2);

    await control(page, "Roll back").click();
    await page.getByRole("dialog").getByText("Checks: smoke (webhook, after instance).").waitFor();
    await page.getByRole("dialog").getByText("about 12m").waitFor();
  });
});

test("a comparison of zeros has no percentages, and still a chart", async () => {
  const { checks, prepare } = canned(14);
  const comparison = checks[1]?.comparison;
  assert.ok(comparison);
  Object.assign(comparison, { new_value: 0, old_value: 0 });
  Object.assign(comparison.chart, { new: [0], old: [null] });
  await visit(browser, { address, prepare }, async (page) => {
    await follow(page, "set-0");
    assert.doesNotMatch(await page.locator(".evidence").innerText(), /%/);
    assert.equal(await page.locator("path.new").getAttribute("d"), "M50.00 100.00h0");
  });
});

test("a diagnosis is fetched when it is asked for, and whatever it holds stays text", async () => {
  const { checks, diagnosis, prepare } = canned(14);
  const hostile = `${MARKUP}\u202e\u001b[2J`;
  Object.assign(checks[0] ?? {}, { detail: hostile });
  Object.assign(diagnosis, { serial_log: hostile, statuses: [hostile], notes: [hostile], reason: hostile });
  diagnosis.portal_url = "javascript:void 0";
  await visit(browser, { address, prepare }, async (page) => {
    /** @type {(string | null)[]} */
    const asked = [];
    page.on("request", (it) => {
      if (it.url().includes("/diagnoses")) asked.push(new URL(it.url()).searchParams.get("instance"));
    });
    await follow(page, "set-0");
    await page.getByTitle(/^Instance 6:/).click();
    await page.getByRole("button", { name: "Diagnose instance 6" }).click();
    const shown = `${MARKUP}\\u{202e}\\u{1b}[2J`;
    assert.equal(await page.getByRole("group", { name: "serial log" }).innerText(), shown);
    assert.equal(await region(page, "Checks").locator(".detail").innerText(), shown);
    assert.equal(await page.locator("main img, main a:not([href^='#/'])").count(), 0);
    assert.deepEqual(asked, ["6"]);
  });
});

test("a Reader is told why there is no diagnosis to ask for", async () => {
  const { me, prepare } = canned(14);
  me.roles = ["Reader"];
  await visit(browser, { address, prepare }, async (page) => {
    await follow(page, "set-0");
    await page.getByTitle(/^Instance 6:/).click();
    await region(page, "Diagnosis").getByText("takes the Operator role").waitFor();
    assert.equal(await page.getByRole("button", { name: /Diagnose|Show why/ }).count(), 0);
  });
});
