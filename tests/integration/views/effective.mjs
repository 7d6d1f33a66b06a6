// The page shows the secrets, options, grants and version that really apply.

import assert from 'node:assert/strict';
import { runInBrowser } from './browser.mjs';

await runInBrowser(async (page, takeScreenshot) => {
  const visit = (name) => page.getByRole('navigation').getByRole('link', { name }).click();
  const getField = (label) => page.locator('.field', { has: page.getByLabel(label) });
  const expectOverride = async (label, value) => {
    await getField(label).getByText('Set by --options').waitFor();
    assert.equal(await page.getByLabel(label).inputValue(), value);
    assert(await page.getByLabel(label).isDisabled());
  };
  const openReview = async (name) => {
    await visit('Overview');
    await page.locator('.rows.stage').getByRole('link', { name }).click();
    await page.getByRole('heading', { name: 'Review an update' }).waitFor();
  };
  const listNames = (heading) => page.locator(`h3:text-is("${heading}") + dl code`).allTextContents();

  await visit('notes');
  await expectOverride('Colour', 'green');
  for (const [label, reason] of [
    ['API key', 'memory of another engine'],
    ['Token', 'has no value'],
  ]) {
    await getField(label).getByText(reason).waitFor();
    assert.equal(await getField(label).locator('.badge').textContent(), 'not set');
  }
  await takeScreenshot('missing-secrets');

  await visit('Weather');
  await expectOverride('City', 'Lima');
  await expectOverride('extra', '[1]');
  await page.getByLabel('Other options').fill('{"extra": 2}');
  await page.getByRole('button', { name: 'Save' }).click();
  await page.getByRole('alert').getByText('"extra" is set by --options').waitFor();
  await page.getByLabel('Other options').fill('');
  await page.getByLabel('days').fill('2');
  await page.getByRole('button', { name: 'Save' }).click();
  await page.getByText('Options saved.').waitFor();

  await openReview('Weather');
  assert.deepEqual(await listNames('What it may reach'), [
    'kept.example',
    'flag.example',
    "other tools' calls",
  ]);
  assert.deepEqual(await listNames('What it asks for, and will not get'), ['revoked.example']);
  assert.deepEqual(await listNames('What --options or the agent sets'), ['city', 'extra']);
  assert.deepEqual(await listNames('What was fetched for it'), ['library']);
  await page.locator('dd .unconfined').getByText('amounts to running programs').last().waitFor();
  await takeScreenshot('effective-review');

  await openReview(/^update/);
  await page.getByText(/local has the same id, so this version will not run here/).waitFor();
  await page.getByRole('button', { name: 'Approve' }).click();
  await page.getByText('The installed version, 2.0.0, has the same id, and does not run here').waitFor();
  await page.locator('.heading').getByText('3.0.0').waitFor();
  // The command line names an installed plugin, so --secret is withheld from a plugin that shadows one.
  assert.equal(await getField('API key').locator('.badge').textContent(), 'not set');
  assert.equal(await getField('API key').getByText('supplied by --secret').count(), 0);
  await takeScreenshot('shadowed');

  await visit('standalone');
  await getField('API key').getByText('supplied by --secret').waitFor();
  assert.equal(await getField('API key').locator('.badge').textContent(), 'set');
});
