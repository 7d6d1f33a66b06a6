// Options from a schema, a declared secret, and the settings of a plugin that does not run, in a narrow window.

import assert from 'node:assert/strict';
import { runInBrowser } from './browser.mjs';

await runInBrowser(async (page, takeScreenshot) => {
  const save = () => page.getByRole('button', { name: 'Save' }).last().press('Enter');
  const visit = (name) => page.getByRole('navigation').getByRole('link', { name }).press('Enter');
  await page.setViewportSize({ width: 400, height: 720 });
  await page.keyboard.press('Tab');
  await page.keyboard.press('Enter');
  assert.equal(await page.locator('main:focus').count(), 1);

  await visit(/weather/i);
  await page.getByText('city is required').first().waitFor();
  await page.getByLabel('City').fill('Oslo');
  await page.getByLabel('days').fill('3');
  await page.getByLabel('units').selectOption({ label: 'imperial' });
  await page.getByLabel('loud').selectOption({ label: 'false' });
  await save();
  await page.getByRole('log').getByText('got Oslo').waitFor();
  await page.getByText('Options saved.').waitFor();
  await takeScreenshot('options');

  const json = page.getByLabel('Other options');
  await json.fill('[]');
  await save();
  await page.getByRole('alert').getByText('must be a JSON object').waitFor();
  await json.fill('{"tags": 7}');
  await save();
  await page.getByText(/do not fit the configSchema.*tags/).waitFor();
  await json.fill('');
  await page.getByLabel('days').fill('');
  await page.getByText('Options saved.').waitFor({ state: 'detached' });
  await save();
  await page.getByText('Options saved.').waitFor();

  await page.getByLabel('Where the secret is kept').selectOption('memory');
  await page.getByLabel('api_key').fill('hunter2');
  await page.getByLabel('api_key').press('Enter');
  await page.getByRole('log').getByText('got Oslo and 7').waitFor();
  await page.getByRole('button', { name: 'Remove' }).waitFor();
  assert.equal(await page.locator('[type=password]:focus').count(), 1);
  await page.getByText('Settings saved.').waitFor({ state: 'detached' });
  await takeScreenshot('secret');

  await visit('notes');
  await page.getByLabel('Colour').fill('blue');
  await save();
  await page.getByText('Settings saved.').waitFor();
});
