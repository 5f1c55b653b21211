// The dashboard never says what is not so. Each test holds it to the simulator's ground truth.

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
import { idOf, imageOf, request, startWorld } from "./world.js";

/** @import { Page } from "playwright-core" */

const [browser, world] = await Promise.all([launch(), startWorld({ ROLLSET_DRIFT_INTERVAL: "2s" })]);
const { address } = world;
after(() => Promise.all([browser.close(), world.stop()]));

const SCOPE = idOf("").replace(/\/providers.*/, "");

/** @type {(name: string, version: string, rollout?: object, spec?: object) => object} */
const three = (name, version, rollout = {}, spec = {}) =>
  request(name, version, { rollout, spec: { instances: 3, ...spec } });

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
const rowOf = (page, name) =>
  page.getByRole("row").filter({ has: page.getByRole("link", { name, exact: true }) });

/** @type {(page: Page, name: string, text: string | RegExp) => Promise<void>} */
const says = (page, name, text) => region(page, name).getByText(text).first().waitFor();

/** @type {(page: Page, stage: string) => Promise<number>} */
const cells = (page, stage) => page.getByRole("option", { name: `: ${stage}` }).count();

/** @param {string} name */
async function takeDown(name) {
  for (const { instance_id } of await world.instances(name))
    await world.intervene({ kind: "make_unhealthy", set: idOf(name), instance: instance_id });
}

test("a set that is wholly down or deleted needs a person, whatever its last run came to", async () => {
  await world.create([three("dark", "1.0.0"), three("gone", "1.0.0")]);
  await takeDown("dark");
  await world.deleteSet("gone");
  await visit(browser, { address }, async (page) => {
    await rowOf(page, "dark").getByText("0 of 3 serving").waitFor();
    await rowOf(page, "gone").getByText("Deleted", { exact: true }).waitFor();
    assert.equal(await page.locator(".sets .good").count(), 0);
    await page.getByRole("heading", { name: "2 sets need a person" }).waitFor();
    await page.getByRole("button", { name: "0 Settled" }).waitFor();
    await follow(page, "dark");
    await says(page, "Health now", "0 of 3 serving");
    await reaches(page, "Succeeded");
    assert.equal(await page.locator("main :is(.standing, [role=option]).good").count(), 0);
  });
});

test("drift outlasts a check that fails, the filter finds it, and a count follows autoscale", async () => {
  await world.create(three("moved", "1.0.0"));
  await world.intervene({
    kind: "change_model",
    set: idOf("moved"),
    patch: { sku: { name: "Standard_D8s_v5" } },
  });
  await world.intervene({ kind: "autoscale", set: idOf("moved"), capacity: 5 });
  await visit(browser, { address }, async (page) => {
    await rowOf(page, "moved").getByText("5 of 5 serving").waitFor();
    await page.getByLabel("Filter").fill("drifted moved");
    await eventually(() => setNames(page), ["moved"]);
    await follow(page, "moved");
    await says(page, "Health now", "The set has 5 now. The run below counts the 3 that it had.");
    assert.equal(await page.getByRole("option").count(), 5);

    await world.spoil({
      on: "get_set",
      times: 1000,
      fault: { kind: "refuse", status: 403, code: "AuthorizationFailed" },
    });
    await says(page, "Drift", "It could not be checked");
    await says(page, "Drift", "Standard_D8s_v5");
    await page.goBack();
    await rowOf(page, "moved").getByText("Drifted").waitFor();
  }).finally(() => world.mend());
});

test("a cancel says that it is under way, and leaves its bad canaries as failed", async () => {
  await world.create(three("cut", "1.0.0"));
  await world.intervene({ kind: "break_image", image: imageOf("cut", "2.0.0"), defect: "unhealthy" });
  await world.begin(three("cut", "2.0.0", { canary: 2, max_unavailable: 2 }));
  await visit(browser, { address }, async (page) => {
    await follow(page, "cut");
    await page.getByRole("option", { name: ": Checking health" }).first().waitFor();
    await page.route("**/api/v1/status?*", async (route) => {
      // The moment between the control and the run's next step is too short to be seen by polling.
      const json = await (await route.fetch()).json();
      await route.fulfill({
        json: { ...json, run: { ...json.run, state: "running", direction: "cancelling" } },
      });
    });
    await reaches(page, "Cancelling");
    await page.unrouteAll({ behavior: "wait" });
    await confirm(page, "Cancel");
    await reaches(page, "Cancelled");
    const down = (await world.instances("cut")).filter((it) => !it.serving).length;
    await eventually(async () => [await cells(page, "Failed"), await cells(page, "Checking")], [down, 0]);
    await says(page, "Run", `${down} failed`);
    await says(page, "Health now", `${3 - down} of 3 serving`);

    await confirm(page, "Roll back");
    await reaches(page, "Rolled back");
    await says(page, "Run", `${down} restored`);
    await says(page, "Health now", "3 of 3 serving");
    assert.doesNotMatch(await page.locator("main").innerText(), /accepted for run|lacking the latest/);
    assert.deepEqual(await offered(page), []);
  });
});

test("a canary that turns unhealthy is no longer put up for approval", async () => {
  await world.create(three("bird", "1.0.0"));
  await world.create(three("bird", "2.0.0", { require_approval: true, health_timeout: "3s" }));
  await visit(browser, { address }, async (page) => {
    await follow(page, "bird");
    await says(page, "Run", "Waiting for a person to approve");
    const canary = (await world.instances("bird")).find((it) => it.exact_version === "2.0.0");
    await world.intervene({ kind: "make_unhealthy", set: idOf("bird"), instance: canary?.instance_id });
    await reaches(page, "Halted");
    assert.doesNotMatch(await region(page, "Run").innerText(), /approve/);
    assert.match(
      await region(page, "Run").innerText(),
      /is host bird\w+, on bird 2.0.0[^]*Before: bird 1.0.0\s+Asked for: bird 2.0.0/,
    );
    assert.deepEqual(await offered(page), ["Resume", "Cancel", "Roll back"]);
  });
});

test("where Azure moves the instances it offers no pause, and a creation offers no rollback", async () => {
  const policy = {
    max_batch_instance_percent: 34,
    max_unhealthy_instance_percent: 100,
    max_unhealthy_upgraded_instance_percent: 100,
    pause_time_between_batches: "PT1H",
  };
  const spec = { upgrade_mode: "Rolling", rolling_upgrade_policy: policy };
  await world.create(three("auto", "1.0.0", {}, spec));
  await visit(browser, { address }, async (page) => {
    await follow(page, "auto");
    await reaches(page, "Succeeded");
    assert.deepEqual(await offered(page), []);
    await world.begin(three("auto", "2.0.0", {}, spec));
    await eventually(
      async () => [await cells(page, "Updated, 2.0.0"), await cells(page, "Untouched")],
      [1, 0],
    );
    assert.deepEqual(await offered(page), ["Cancel", "Roll back"]);
  });
});

test("a surge's extra instances are shown as such", async () => {
  await world.create(three("wide", "1.0.0"));
  await world.create(three("wide", "2.0.0", { max_surge: 1, max_unavailable: 0, require_approval: true }));
  await visit(browser, { address }, async (page) => {
    await follow(page, "wide");
    await says(page, "Run", "1 extra for the surge");
    await eventually(() => page.getByRole("option", { name: /2.0.0.*extra/ }).count(), 1);
    assert.deepEqual(await world.versions("wide"), { "1.0.0": 3, "2.0.0": 1 });
  });
});

test("a campaign's sets are shown as they are, and an earlier campaign opens as itself", async () => {
  const envs = ["dev", "prod"];
  const base = imageOf("fleet", "1.0.0");
  await world.create(
    envs.map((env) => three(`fleet-${env}`, "", {}, { source_image_id: base, tags: { fleet: env } })),
  );
  const waves = envs.map((name) => ({ name, scopes: [SCOPE], tags: { fleet: name } }));
  /** @type {(version: string, rollout: object) => object} */
  const file = (version, rollout) => ({
    action: "campaign",
    name: "all",
    images: [imageOf("fleet", version)],
    waves,
    rollout,
  });
  const first = await world.create(file("1.1.0", {}));
  await world.create(file("1.2.0", { require_approval: true }));
  await visit(browser, { address }, async (page) => {
    await follow(page, "all");
    await says(page, "Wave dev", "Awaiting approval");
    await control(page, "Pause").click();
    await reaches(page, "Paused");
    await control(page, "Roll back").click();
    await page.getByRole("dialog").getByRole("table").waitFor();
    assert.match(await page.getByRole("dialog").innerText(), /prod\/fleet-dev\s+dev\s+fleet 1.1.0/i);
    await page.keyboard.press("Escape");
    await world.rollset(["rollback", idOf("fleet-dev")]);
    await says(page, "Wave dev", "Rolled back");
    await control(page, "Resume").click();
    await reaches(page, "Halted");
    await says(page, "Wave prod", "Blocked");

    await control(page, "Roll back").click();
    await page.getByRole("dialog").getByText("No set is left to take back").waitFor();
    await page.getByRole("dialog").getByRole("button", { name: "Roll back" }).click();
    await reaches(page, "Rolled back");
    await says(page, "Wave prod", "Skipped");
    assert.deepEqual(await offered(page), []);

    await follow(page, `Run ${first.run.id}`);
    await reaches(page, "Succeeded");
    await says(page, "Wave prod", "1 succeeded");
    await says(page, "Timeline", "Succeeded");
    assert.doesNotMatch(await region(page, "Timeline").innerText(), /Halted|Rolled back/);

    await page.goto(new URL(`/#/run?${new URLSearchParams({ target: idOf("unmet") })}`, address).href);
    await page.getByText("rollset has had no run for it yet").waitFor();
    await page.getByText("Live", { exact: true }).waitFor();
    await follow(page, "Fleet");
    assert.equal(await rowOf(page, "fleet-prod").locator("[data-label=Wave]").innerText(), "");
  });
});

test("Reader, Operator and Approver are each offered what they may do, and it works", async () => {
  await world.create(three("roles", "1.0.0"));
  await world.create(three("roles", "2.0.0", { require_approval: true }));
  const server = await world.behindSignIn();
  /** @type {(role: string, use: (page: Page) => Promise<void>) => Promise<void>} */
  const as = (role, use) => {
    const claims = Object.entries({ upn: `${role}@example.test`, roles: role }).map(([typ, val]) => ({
      typ,
      val,
    }));
    const extraHTTPHeaders = { "X-MS-CLIENT-PRINCIPAL": btoa(JSON.stringify({ claims })) };
    return visit(browser, { address: server.address, extraHTTPHeaders }, async (page) => {
      await follow(page, "roles");
      await page.getByText(`${role}@example.test · ${role}`).waitFor();
      await reaches(page, "Awaiting approval");
      await use(page);
    });
  };
  try {
    await as("Reader", async (page) => assert.deepEqual(await offered(page), []));
    await as("Operator", async (page) => {
      assert.deepEqual(await offered(page), ["Pause", "Cancel", "Roll back"]);
      await control(page, "Pause").click();
      await reaches(page, "Paused");
      await control(page, "Resume").click();
      await reaches(page, "Awaiting approval");
    });
    await as("Approver", async (page) => {
      assert.deepEqual(await offered(page), ["Approve"]);
      await confirm(page, "Approve");
      await reaches(page, "Succeeded");
      await says(page, "Timeline", "Approver@example.test, through the API");
    });
    assert.deepEqual(await world.versions("roles"), { "2.0.0": 3 });
  } finally {
    await server.stop();
  }
});

test("on a phone, nothing lies off the screen", async () => {
  await visit(browser, { address, viewport: { width: 360, height: 740 } }, async (page) => {
    const overflowing = () =>
      page
        .locator("main *")
        .evaluateAll((all) => all.filter((it) => it.getBoundingClientRect().right > innerWidth + 1).length);
    for (const name of ["all", "bird"]) {
      await rowOf(page, "moved").getByText("Drifted").waitFor();
      assert.equal(await overflowing(), 0);
      await follow(page, name);
      await region(page, "Timeline").getByRole("listitem").first().waitFor();
      assert.equal(await overflowing(), 0);
      await page.goBack();
    }
  });
});

test("signing in explains a first visit, a wrong token and a restart, and keeps the view and other tabs", async () => {
  const view = new URL(`/#/run?${new URLSearchParams({ target: idOf("roles") })}`, address).href;
  await visit(browser, { address: view }, async (page) => {
    await page.getByText("This dashboard can change your fleet").waitFor();
    await page.getByLabel("The token").fill("not the token ✓");
    await page.keyboard.press("Enter");
    await page.getByText("That is not this server's token").waitFor();
    await page.goto(address);
    await reaches(page, "Succeeded");
    assert.equal(page.url(), view);

    const other = await page.context().newPage();
    await other.goto(view);
    await reaches(other, "Succeeded");
    await other.close();

    const token = crypto.randomUUID();
    await world.withoutServer(async () => {}, token);
    await page.getByText("The server has restarted").waitFor();
    await page.getByLabel("The token").fill(`Dashboard: ${new URL(address).origin}/#token=${token}`);
    await page.keyboard.press("Enter");
    await reaches(page, "Succeeded");
  });
});
