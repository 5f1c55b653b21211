// Takes docs/dashboard.png: the demo's set `web`, soon after its canary has been approved.

import { fileURLToPath } from "node:url";

import { confirm, follow, launch, reaches, region, visit } from "./browser.js";
import { ADDRESS, start } from "./world.js";

const [browser, demo] = await Promise.all([launch(), start(["demo", "--serve", "--no-open"], ADDRESS)]);
try {
  await visit(
    browser,
    { address: demo.said, colorScheme: "dark", viewport: { width: 1280, height: 800 } },
    async (page) => {
      await follow(page, "web");
      await reaches(page, "Awaiting approval");
      await confirm(page, "Approve");
      await region(page, "Run")
        .getByText(/^([7-9]|1\d) of 18 updated/)
        .waitFor();
      await page
        .getByRole("option", { name: /Reimaging|Checking health/ })
        .first()
        .click();
      await page.screenshot({ path: fileURLToPath(new URL("../../docs/dashboard.png", import.meta.url)) });
    },
  );
} finally {
  await Promise.all([browser.close(), demo.stop()]);
}
