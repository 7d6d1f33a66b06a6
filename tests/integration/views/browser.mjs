// Starts the Chromium on PATH for one script.

import { existsSync } from 'node:fs';
import { basename, delimiter, join } from 'node:path';
import { chromium } from 'playwright-core';

const FLAGS = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
];

/** The JSON argument from the Rust test. */
export const parameters = JSON.parse(process.argv[2]);

/**
 * Runs `visit` on a page at `parameters.url`. If SCREENSHOTS names a directory, `takeScreenshot` saves into
 * it.
 */
export async function runInBrowser(visit) {
  const directories = process.env.PATH.split(delimiter);
  const names = ['chromium', 'chromium-browser'];
  const executablePath = directories
    .flatMap((directory) => names.map((name) => join(directory, name)))
    .find(existsSync);
  if (!executablePath)
    throw new Error('the tests of views need chromium on PATH; see scripts/ensure-chromium');
  const browser = await chromium.launch({ executablePath, args: FLAGS });
  try {
    const context = await browser.newContext({
      viewport: { width: 1180, height: 720 },
      colorScheme: 'light',
    });
    context.setDefaultTimeout(Number(process.env.BROWSER_TIMEOUT_MS ?? 120_000));
    const page = await context.newPage();
    const errors = [];
    page.on('pageerror', (error) => errors.push(error));
    await page.goto(parameters.url);
    const directory = process.env.SCREENSHOTS;
    const takeScreenshot = (name) => directory && page.screenshot({ path: join(directory, `${name}.png`) });
    try {
      await visit(page, takeScreenshot);
    } catch (error) {
      await takeScreenshot(`failure-${basename(process.argv[1])}`);
      errors.push(error);
    }
    if (errors.length) throw new Error(errors.map(({ stack }) => stack).join('\n'));
  } finally {
    await browser.close();
  }
}

/** Returns the frame of a probe plugin's view in `iframe`, once its bridge is connected. */
export async function connectToProbe(iframe) {
  const frame = await (await iframe.elementHandle()).contentFrame();
  await frame.waitForFunction(() => globalThis.host);
  /** Sends a bridge request, and returns the result or the error message. */
  const sendRequest = (...request) =>
    frame.evaluate((request) => host.request(...request).catch(String), request);
  return { frame, sendRequest };
}
