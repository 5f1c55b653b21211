// The page against a real server and the simulator. What it does is judged by the simulator's ground truth.

import assert from "node:assert/strict";
import { after, test } from "node:test";

import {
  confirm,
  control,
  eventually,
  follow,
  launch,
  offered,
  reaches,
  region,
  setNames,
  visit,
} from "./browser.js";
import { ADDRESS, groupRequest, idOf, imageOf, request, start, startWorld } from "./world.js";

/** @import { Page } from "playwright-core" */

const [browser, world] = await Promise.all([launch(), startWorld()]);
const { address } = world;
after(() => Promise.all([browser.close(), world.stop()]));

/** @param {string} name of a new set, which is then sent a change that holds after its canary */
async function beginRoll(name) {
  await world.create(request(name, "1.0.0"));
  await world.begin(request(name, "2.0.0"));
}

test("an operator watches a roll, approves its canary, and rolls it back", async () => {
  await world.create(request("web", "1.0.0"));
  await visit(browser, { address }, async (page) => {
    await follow(page, "web");
    await reaches(page, "Succeeded");
    assert.doesNotMatch(page.url(), /token/);
    const cells = (/** @type {string} */ stage) => page.getByRole("option", { name: `: ${stage}` }).count();

    await world.begin(request("web", "2.0.0", { note: "CHG-7" }));
    await reaches(page, "Awaiting approval");
    await eventually(async () => [await cells("Updated, 2.0.0"), await cells("Pending, 1.0.0")], [1, 5]);
    assert.deepEqual(await world.versions("web"), { "1.0.0": 5, "2.0.0": 1 });
    for (const zone of ["Zone 1", "Zone 2", "Zone 3"]) {
      assert.equal(await page.getByRole("group", { name: zone }).getByRole("option").count(), 2);
    }
    assert.match(await region(page, "Run").innerText(), /Waiting for .*approve/);
    assert.match(
      await region(page, "Plan").innerText(),
      /source_image_id\s+web 1.0.0\s+web 2.0.0\s+new OS disk/,
    );
    assert.deepEqual(await offered(page), ["Approve", "Pause", "Cancel", "Roll back"]);

    assert.match(await confirm(page, "Approve"), /5 instances left to get the change/);
    await reaches(page, "Succeeded");
    await eventually(() => cells("Updated, 2.0.0"), 6);
    assert.deepEqual(await world.versions("web"), { "2.0.0": 6 });
    await eventually(() => offered(page), ["Roll back"]);

    await control(page, "Roll back").click();
    const dialog = page.getByRole("dialog", { name: "Roll back web?" });
    await dialog.getByText("6 to reimage").waitFor();
    assert.match(await dialog.innerText(), /web 2.0.0\s+web 1.0.0/);
    await dialog.getByLabel("Note").fill("latency doubled");
    await dialog.getByRole("button", { name: "Roll back" }).click();
    await reaches(page, "Rolled back");
    assert.deepEqual(await world.versions("web"), { "1.0.0": 6 });
    const story =
      /Rolled back.*Rollback accepted.*latency doubled.*Approve accepted.*Awaiting approval.*CHG-7/;
    await region(page, "Timeline").getByText(story).waitFor();
  });
});

test("an operator follows a roll through its stages", async () => {
  await world.create(request("staged", "1.0.0"));
  const stages = [{ instances: 1 }, { instances: "50%", approval: true }, { instances: "100%", bake: "1h" }];
  await world.begin(request("staged", "2.0.0", { rollout: { max_unavailable: 2, stages } }));
  await visit(browser, { address }, async (page) => {
    await follow(page, "staged");
    await reaches(page, "Awaiting approval");
    const shown = region(page, "Stages");
    assert.match(
      await shown.innerText(),
      /Passed\s+2\s+3\s+approval\s+Awaiting approval\s+3\s+6\s+bake 1h\s+Pending/,
    );
    assert.deepEqual(await world.versions("staged"), { "1.0.0": 3, "2.0.0": 3 });

    await confirm(page, "Approve");
    await shown.getByText(/Baking\s*until/).waitFor();
    assert.deepEqual(await world.versions("staged"), { "2.0.0": 6 });
  });
});

/**
 * Presses Tab until focus is on what has this text or title.
 * @param {Page} page
 * @param {RegExp} wanted
 */
async function tabTo(page, wanted) {
  for (let presses = 0; !wanted.test(await focused(page)); presses += 1) {
    assert.ok(presses < 60, `Tab does not reach ${wanted}`);
    await page.keyboard.press("Tab");
  }
}

/** @type {(page: Page) => Promise<string>} */
const focused = (page) =>
  page.evaluate(() => {
    const element = /** @type {HTMLElement} */ (document.activeElement);
    return element.role === "option" ? element.title : `${element.textContent}`;
  });

test("all of that works by keyboard alone, and focus outlives live updates", async () => {
  await beginRoll("keys");
  await visit(browser, { address }, async (page) => {
    const { keyboard } = page;
    await page.getByRole("link", { name: "keys" }).waitFor();
    await keyboard.type("/keys await");
    await eventually(() => setNames(page), ["keys"]);
    await tabTo(page, /^keys$/);
    await keyboard.press("Enter");
    await reaches(page, "Awaiting approval");

    for (const [label, state] of /** @type {const} */ ([
      ["Pause", "Paused"],
      ["Resume", "Awaiting approval"],
      ["Approve", "Succeeded"],
    ])) {
      await tabTo(page, new RegExp(`^${label}$`));
      await eventually(() => control(page, label).isEnabled(), true);
      await keyboard.press("Enter");
      if (label === "Approve") {
        await eventually(() => focused(page), "Leave it");
        await keyboard.press("Tab");
        await keyboard.press("Enter");
      }
      await reaches(page, state);
      assert.equal(await focused(page), label);
    }

    await tabTo(page, /^Roll back$/);
    await eventually(() => offered(page), ["Roll back"]);
    await keyboard.press("Enter");
    await eventually(() => focused(page), "Leave it");
    await keyboard.press("Escape");
    await page.locator("dialog").waitFor({ state: "detached" });
    assert.equal(await focused(page), "Roll back");
    assert.equal((await world.rollset(["status", idOf("keys")])).run.state, "succeeded");
    await keyboard.press("Enter");
    await eventually(() => focused(page), "Leave it");
    await keyboard.press("Tab");
    await keyboard.press("Enter");
    await page.locator("dialog").waitFor({ state: "detached" });

    // The cells lie in three rows of two.
    await tabTo(page, /^Instance /);
    const place = () =>
      page.getByRole("option").evaluateAll((cells) => cells.findIndex((cell) => cell.matches(":focus")));
    for (const [key, expected] of Object.entries({
      ArrowRight: 1,
      ArrowDown: 3,
      End: 5,
      ArrowUp: 3,
      ArrowLeft: 2,
    })) {
      await keyboard.press(key);
      assert.equal(await place(), expected, key);
    }
    await reaches(page, "Rolled back");
    await eventually(async () => (await focused(page)).includes("Updated, 1.0.0"), true);
    assert.equal(await place(), 2);
    assert.deepEqual(await world.versions("keys"), { "1.0.0": 6 });
  });
});

test("a control is for the run that was on screen, and the server's refusal is shown", async () => {
  await beginRoll("bound");
  await visit(browser, { address }, async (page) => {
    await follow(page, "bound");
    await reaches(page, "Awaiting approval");
    await control(page, "Cancel").click();
    const dialog = page.getByRole("dialog");

    // While the question is open, somebody else ends that run and starts another.
    const seen = (await world.rollset(["cancel", idOf("bound")])).run.id;
    await world.begin(request("bound", "3.0.0", { note: "the next one" }));
    await page.locator("dd", { hasText: "the next one" }).waitFor();
    await dialog.getByRole("button", { name: "Cancel the run" }).click();
    await dialog
      .getByRole("alert")
      .getByText(new RegExp(`refused.*it is for run ${seen}`))
      .waitFor();
    await dialog.getByRole("button", { name: "Leave it" }).click();
    await reaches(page, "Awaiting approval");

    await follow(page, `Run ${seen}`);
    await reaches(page, "Cancelled");
    await region(page, "Instances").waitFor({ state: "detached" });
  });
});

test("a campaign that halts shows its waves and the set that stopped it", async () => {
  const [family = ""] = imageOf("api", "").split("/versions/");
  const follower = (/** @type {number} */ wave) =>
    request(`api-${wave}`, "", {
      spec: { instances: 1, source_image_id: family, tags: { tier: "api" } },
      follow_image: { wave },
    });
  await world.create([follower(0), follower(1)]);
  const image = imageOf("api", "1.1.0");
  await world.intervene({ kind: "publish_version", image: family, version: "1.1.0" });
  await world.intervene({ kind: "break_image", image, defect: "fails_provisioning" });
  const scope = family.replace(/\/providers.*/, "");
  await world.rollset(["roll", "--scope", scope, "--tag", "tier=api", "--image", image, "--no-wait"]);
  await visit(browser, { address }, async (page) => {
    await region(page, "Campaigns")
      .getByText(/Wave 0\s*1 failed\s*Wave 1\s*1 blocked/)
      .waitFor();
    await page.getByRole("heading", { name: /1 campaign need a person/ }).waitFor();
    assert.equal((await setNames(page))[0], "api-0");
    await follow(page, "api 1.1.0");
    await reaches(page, "Halted");
    assert.match(await region(page, "Wave 0").innerText(), /api-0[^]*Failed/);

    await control(page, "Roll back").click();
    await page.getByRole("dialog").getByRole("button", { name: "Roll back" }).click();
    await reaches(page, "Rolled back");
    assert.deepEqual(await world.versions("api-0"), { "1.0.0": 1 });
  });
});

test("a campaign from a file is a pipeline, and an approval passes the wave that is on screen", async () => {
  const envs = ["dev", "prod"];
  const sets = envs.map((env) =>
    request(`shop-${env}`, "", {
      spec: { instances: 1, source_image_id: imageOf("shop", "1.0.0"), tags: { shop: env } },
      rollout: {},
    }),
  );
  await world.create(sets);
  const scopes = [idOf("").replace(/\/providers.*/, "")];
  const waves = envs.map((name) => ({ name, scopes, tags: { shop: name }, bake: "1s", approval: true }));
  await world.begin({ action: "campaign", name: "monthly", images: [imageOf("shop", "1.1.0")], waves });
  await visit(browser, { address }, async (page) => {
    await follow(page, "monthly");
    await region(page, "Run").getByText("Waiting for a person to approve wave dev").waitFor();
    assert.match(
      await region(page, "Pipeline").innerText(),
      /Wave dev\s+1 succeeded\s+Baked for 1s\s+Awaiting approval\s+Wave prod\s+1 pending\s+A bake of 1s\s+Then approval/,
    );
    assert.match(await region(page, "Wave prod").innerText(), /shop-prod[^]*shop 1.0.0 → shop 1.1.0/);
    assert.deepEqual(await world.versions("shop-prod"), { "1.0.0": 1 });

    const sent = page.waitForRequest(/controls\/approve/);
    assert.match(await confirm(page, "Approve"), /Wave prod will start, and roll 1 set/);
    assert.equal((await sent).postDataJSON().wave, "dev");
    await region(page, "Run").getByText("Waiting for a person to approve wave prod").waitFor();
    assert.match(await region(page, "Pipeline").innerText(), /Baked for 1s\s+Approved\s+Wave prod/);
    assert.deepEqual(await world.versions("shop-prod"), { "1.1.0": 1 });
    await confirm(page, "Approve");
    await reaches(page, "Succeeded");
  });
});

test("a group of plain VMs shows its VMs by name, and every output", async () => {
  const { outputs } = await world.create(groupRequest("db"));
  await visit(browser, { address }, async (page) => {
    await follow(page, "db");
    await page.getByRole("option", { name: "Instance db-vmWindows-1:" }).waitFor();
    /** @type {(value: unknown) => string[]} */
    const leaves = (value) =>
      typeof value === "object" ? Object.values(value ?? {}).flatMap(leaves) : [`${value}`];
    const details = await region(page, "Details").innerText();
    assert.ok(leaves(outputs).length > 8);
    assert.deepEqual(
      leaves(outputs).filter((leaf) => !details.includes(leaf)),
      [],
    );
  });
});

test("people's text is shown as text", async () => {
  const markup = `<img src=x onerror="alert(1)"><a href="/x">'&amp;</a></script>`;
  await world.create(
    request("text", "1.0.0", {
      note: `${markup} \u202egnp.exe`,
      request_id: "<b>id",
      spec: { tags: { team: markup } },
    }),
  );
  await visit(browser, { address }, async (page) => {
    await follow(page, "text");
    for (const name of ["Details", "Timeline"])
      await region(page, name).getByText(`${markup} \\u{202e}gnp.exe`).waitFor();
    await region(page, "Details").getByText("<b>id").waitFor();
    assert.match(await region(page, "Plan").innerText(), /<img src=x onerror=/);
    assert.equal(await page.locator("main img, main script, main a[href='/x']").count(), 0);

    await page.goto(
      new URL(`/#/?${new URLSearchParams({ find: markup, sort: "constructor" })}`, address).href,
    );
    await page.getByText("No set matches").waitFor();
    assert.equal(await page.getByLabel("Filter").inputValue(), markup);
    await page.goto(new URL(`/#/run?${new URLSearchParams({ target: markup })}`, address).href);
    await page.getByRole("heading", { name: "Nothing to show" }).waitFor();
    assert.equal(await page.locator("main img").count(), 0);
  });
});

test("it says when it has lost the server, offers nothing meanwhile, and recovers", async () => {
  await beginRoll("lost");
  await visit(browser, { address }, async (page) => {
    await follow(page, "lost");
    await reaches(page, "Awaiting approval");
    const alert = page.getByRole("alert").getByText("Lost the server");
    await world.withoutServer(async () => {
      await alert.waitFor();
      await reaches(page, "Awaiting approval");
      assert.deepEqual(await offered(page), []);
    });
    await alert.waitFor({ state: "detached" });
    assert.ok(await control(page, "Approve").isEnabled());
  });
});

test("its policy allows nothing inline and nothing from elsewhere", async () => {
  const policy = `${(await fetch(address)).headers.get("Content-Security-Policy")}`;
  const sources = policy.split(";").flatMap((directive) => directive.trim().split(" ").slice(1));
  assert.deepEqual(new Set(sources), new Set(["'none'", "'self'", "'script'"]));
  assert.match(policy, /default-src 'none'.*frame-ancestors 'none'/);
});

test("`demo --serve` shows a fleet in motion, and ends with its server", async (t) => {
  const demo = await start(["demo", "--serve", "--no-open"], ADDRESS);
  t.after(demo.stop);
  await visit(browser, { address: demo.said }, async (page) => {
    await eventually(async () => (await setNames(page)).slice(0, 3), ["checkout", "web", "cache"]);
    await page.getByRole("row", { name: /checkout.*Halted/ }).waitFor();
    await page.getByRole("row", { name: /search.*Running/ }).waitFor();
    await region(page, "Campaigns").getByText("Wave 2", { exact: true }).waitFor();
  });
  assert.equal(await demo.stop(), 0);
  await assert.rejects(fetch(demo.said));
});
