// From a source to an installed plugin, an update and a rejection.

import assert from 'node:assert/strict';
import { parameters, runInBrowser, connectToProbe } from './browser.mjs';

await runInBrowser(async (page, takeScreenshot) => {
  const [first, second] = parameters.sources;
  const press = (name) => page.getByRole('button', { name, exact: true }).press('Enter');
  const waitForState = (name) => page.locator('.heading .badge').getByText(name).waitFor();
  const stage = async (source) => {
    await page.getByRole('link', { name: 'Overview' }).click();
    await page.getByLabel('Source').fill(source);
    await page.getByLabel('Source').press('Enter');
  };
  await page.getByText('No plugins yet').waitFor();
  await stage(`${first}-missing`);
  await page.getByRole('alert').getByText('notes-missing').waitFor();
  await takeScreenshot('empty');

  await stage(first);
  await page.getByRole('heading', { name: 'Review a new plugin' }).waitFor();
  assert.equal(await page.getByRole('navigation').getByText('Notes').count(), 0);
  await press('Approve');
  await waitForState('active');
  await page.getByRole('button', { name: 'Side' }).click();
  const before = await connectToProbe(page.locator('.window iframe'));
  await before.sendRequest('storage.set', { key: 'kept', value: 1 });

  await stage(second);
  await page.getByText('1.0.0 \u2192 1.1.0').waitFor();
  await page.locator('.added + span').getByText('sync.example.com').waitFor();
  await page.getByText('echo-plugin.json changed').waitFor();
  assert(await page.locator('.window').isHidden(), 'a plugin draws beside the approval card');
  await takeScreenshot('review');
  await press('Approve');
  await page.locator('.heading').getByText('1.1.0', { exact: true }).waitFor();
  while (!before.frame.isDetached()) await page.waitForEvent('framedetached');
  const after = await connectToProbe(page.locator('.window iframe'));
  assert.equal((await after.sendRequest('storage.get', { key: 'kept' })).value, 1);
  await takeScreenshot('installed');

  await press('Disable');
  await waitForState('disabled');
  await page.getByText('This view is not running').waitFor();
  await takeScreenshot('disabled');
  await press('Enable in this workspace');
  await waitForState('active');
  await connectToProbe(page.locator('.window iframe'));
  await press('Close window');

  // A stage from another process appears without a reload.
  await page.getByRole('link', { name: 'Overview' }).click();
  await page.getByText('1 to review').waitFor();
  await takeScreenshot('pending');
  await page.getByRole('link', { name: /^external/ }).click();
  await press('Reject');
  await page.getByRole('heading', { name: 'Overview' }).waitFor();
});
