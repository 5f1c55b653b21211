// Chromium, and what holds of every visit: no error in a script, no breach of the page's own policy, and no
// request to another origin.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

/** @import { Browser, BrowserContextOptions, Page } from "playwright-core" */

/** Only a test that is going to fail waits this long. */
const PATIENCE_MS = 90_000;

export function launch() {
  const folders = process.env.PATH?.split(delimiter) ?? [];
  const executablePath = folders.map((folder) => join(folder, "chromium")).find((path) => existsSync(path));
  assert.ok(executablePath, "there is no `chromium` on PATH");
  // Playwright's own flags turn off sync, updates and the other background traffic.
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * @param {Browser} browser
 * @param {BrowserContextOptions & { address: string, prepare?: (page: Page) => Promise<unknown> }} options
 * @param {(page: Page) => Promise<void>} use
 */
export async function visit(browser, { address, prepare, ...options }, use) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 860 }, ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  /** @type {string[]} */
  const faults = [];
  context.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(address).origin)
      faults.push(`a request to ${request.url()}`);
  });
  context.on("weberror", (error) => faults.push(`${error.error().stack}`));
  context.on("console", (message) => {
    // A refused call is logged too, and some tests ask for one.
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  if (process.env.ROLLSET_PAGE_FROM_DISK) {
    await context.route(/\/(assets\/.*)?$/, async (route) => {
      const name = new URL(route.request().url()).pathname.split("/").at(-1) || "index.html";
      await route.fulfill({ path: fileURLToPath(new URL(`../../handler/page/${name}`, import.meta.url)) });
    });
  }

  const page = await context.newPage();
  try {
    await prepare?.(page);
    await page.goto(address);
    await use(page);
    assert.deepEqual(faults, []);
  } catch (error) {
    console.error([...faults, `The page said:\n${await page.locator("body").innerText()}`].join("\n"));
    throw error;
  } finally {
    await context.close();
  }
}

/**
 * Waits for a value to become what is expected.
 * @template T
 * @param {() => Promise<T>} read
 * @param {T} expected
 */
export async function eventually(read, expected) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(100)) {
    const actual = await read();
    try {
      return assert.deepEqual(actual, expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
export const region = (page, name) => page.getByRole("region", { name, exact: true });

/** @type {(page: Page, name: string) => import("playwright-core").Locator} */
export const control = (page, name) =>
  page.getByRole("group", { name: "Controls" }).getByRole("button", { name });

/**
 * Presses a control that asks first, and agrees. Gives what the question said.
 * @param {Page} page
 * @param {string} name
 */
export async function confirm(page, name) {
  await control(page, name).click();
  const dialog = page.getByRole("dialog");
  const said = await dialog.innerText();
  await dialog.getByRole("button", { name }).click();
  await dialog.waitFor({ state: "detached" });
  return said;
}

/** @type {(page: Page) => Promise<string[]>} */
export const offered = (page) =>
  page.getByRole("group", { name: "Controls" }).getByRole("button", { disabled: false }).allInnerTexts();

/** @type {(page: Page, state: string) => Promise<void>} */
export const reaches = (page, state) => region(page, "Run").getByRole("heading", { name: state }).waitFor();

/** @type {(page: Page, name: string) => Promise<void>} */
export const follow = (page, name) => page.getByRole("link", { name, exact: true }).click();

/** @type {(page: Page) => Promise<string[]>} */
export const setNames = (page) => page.locator(".sets tbody a").allTextContents();
