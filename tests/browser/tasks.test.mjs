// End-to-end tests of the main user tasks, in Chromium against `serve --demo`.
// TOLLBOOK_BIN is the path of the binary, and `chromium` must be on PATH.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { after, before, test } from "node:test";

import axe from "axe-core";
import { chromium } from "playwright-core";

const PHONE_VIEWPORT = { width: 390, height: 800 };
// Half a cent for the page's rounding, plus a margin for floating-point error.
const ROUNDING_TOLERANCE_USD = 0.00501;
let server;
let browser;
let baseURL;

before(async () => {
  assert.ok(process.env.TOLLBOOK_BIN, "set TOLLBOOK_BIN to a built tollbook");
  server = spawn(process.env.TOLLBOOK_BIN, ["serve", "--demo", "--listen", "127.0.0.1:0"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  const [line] = await once(createInterface(server.stdout), "line");
  baseURL = line.split(" is at ")[1];
  const executablePath = execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath, args: ["--disable-quic"] });
});

after(async () => {
  await browser?.close();
  server?.kill();
});

/** Opens the overview. The test fails on any console error and on any request to another host. */
async function openOverview(t, options = {}) {
  const page = await browser.newPage({ baseURL, viewport: { width: 1280, height: 900 }, ...options });
  const errors = [];
  page.on("console", (message) => {
    if (message.type() === "error") errors.push(message.text());
  });
  page.on("pageerror", (error) => errors.push(error.message));
  page.on("request", (request) => {
    if (!request.url().startsWith(baseURL)) errors.push(request.url());
  });
  t.after(async () => {
    await page.close();
    assert.deepEqual(errors, []);
  });
  await page.goto("/");
  return page;
}

const clickLink = (container, name) => container.getByRole("link", { name, exact: true }).first().click();
const findPanel = (page, title) => page.locator("section", { has: page.getByRole("heading", { name: title }) });
const findFigure = (page, label) => page.locator(".figures > div", { has: page.getByText(label, { exact: true }) });
const parseDollars = (text) => Number(text.match(/\$([\d,.]+)/)[1].replaceAll(",", ""));
const fetchApiJson = async (path) => (await fetch(`${baseURL}/api/v1/${path}`)).json();

test("the cause of yesterday's cost increase and its fix are two clicks from the overview", async (t) => {
  const page = await openOverview(t, { javaScriptEnabled: false });
  await clickLink(page, "Yesterday");
  const topFinding = page.locator(".finding").first();
  assert.match(await topFinding.innerText(), /system_changed.*only digits differ.*Fix:.*support-bot/is);
  await clickLink(topFinding, "Example");
  assert.match(await findPanel(page, /^Cache/).innerText(), /system\[0\].*It is now.*newest user message/s);
});

test("the what-if page compares TTLs and compaction triggers for an app", async (t) => {
  const page = await openOverview(t);
  await clickLink(findPanel(page, "Apps"), "coding-agent");
  await clickLink(page, "What-if");
  const policyTable = findPanel(page, "Cache policies").locator("tbody");
  assert.match(await policyTable.innerText(), /^coding-agent.*1-hour TTL saves \$/s);
  assert.match(await findPanel(page, "cost by compaction trigger").innerText(), /would save about|No other trigger/);
});

test("the conversation page shows the total cost and its most expensive turn", async (t) => {
  const page = await openOverview(t);
  await clickLink(page, "Conversations");
  await page.locator("tbody a").first().click();
  const { calls } = await fetchApiJson(`calls?limit=1000&conversation=${await page.locator("h1").innerText()}`);
  const costs = calls.map((call) => Number(call.cost_usd));
  const total = costs.reduce((sum, cost) => sum + cost);
  const displayedTotal = parseDollars(await findFigure(page, "Cost").innerText());
  assert.ok(Math.abs(displayedTotal - total) <= ROUNDING_TOLERANCE_USD);
  await findFigure(page, "Most expensive turn").getByRole("link").click();
  assert.equal(await page.locator("h1").innerText(), calls[costs.indexOf(Math.max(...costs))].message_id);
});

test("last month's cost by team downloads as CSV in the Europe/Berlin time zone", async (t) => {
  const page = await openOverview(t);
  await clickLink(page, "Reports");
  const form = findPanel(page, "Build a report");
  // On the last day of a long month, the demo does not reach back to the month before.
  const period = new Date().getUTCDate() < 28 ? "last_month" : "month";
  await form.locator("[name=period]").selectOption(period);
  await form.getByLabel("Time zone").fill("Europe/Berlin");
  await form.getByLabel("Group by").selectOption("tag.team");
  await form.getByLabel("Then by").first().selectOption("");
  await form.getByRole("button", { name: "Preview" }).click();
  const [download] = await Promise.all([page.waitForEvent("download"), clickLink(page, "CSV")]);
  const csv = await readFile(await download.path(), "utf8");
  const [header, ...rows] = csv.trim().split("\n").map((line) => line.split(","));
  const expected = await fetchApiJson(`report?period=${period}&tz=Europe/Berlin&by=tag.team`);
  assert.ok(rows.length > 3);
  assert.deepEqual(
    rows.map((row) => [row[0], row[header.indexOf("cost_usd")]]),
    expected.rows.map((row) => [row["tag.team"], row.cost_usd]),
  );
});

test("a chart's tooltip appears on keyboard focus", async (t) => {
  const page = await openOverview(t);
  const slots = page.locator(".slots a");
  await slots.first().focus();
  await page.keyboard.press("Tab");
  assert.ok((await slots.nth(1).locator(".readout").boundingBox()).width > 50);
});

const PAGE_VARIANTS = { light: {}, "dark, on a phone": { colorScheme: "dark", viewport: PHONE_VIEWPORT } };

for (const [name, options] of Object.entries(PAGE_VARIANTS)) {
  test(`every page fits the viewport and has no serious axe violation: ${name}`, async (t) => {
    const page = await openOverview(t, options);
    const [call] = (await fetchApiJson("calls?only=compacted&limit=1")).calls;
    const navigationPaths = await page.locator("header nav a").evaluateAll((links) => links.map((a) => a.pathname));
    const detailPaths = [`/calls/${call.id}`, `/conversations/${call.conversation_id}`];
    for (const path of [...navigationPaths, ...detailPaths, "/reports/statement", "/reconcile", "/login"]) {
      await page.goto(path);
      assert.ok(await page.evaluate("document.documentElement.scrollWidth <= innerWidth"), `${path} is too wide`);
      // axe would fetch the stylesheet again, which the Content Security Policy forbids.
      const { violations } = await page.evaluate(`${axe.source}; axe.run({ preload: false })`);
      const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
      const messages = serious.map(({ id, nodes }) => `${path}: ${id} at ${nodes[0].html} ${nodes[0].failureSummary}`);
      assert.deepEqual(messages, []);
    }
  });
}
