// No redraw or other action loses typed text, and a save that would drop some is refused at its field.

import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { parameters, runInBrowser, connectToProbe } from './browser.mjs';

await runInBrowser(async (page, takeScreenshot) => {
  const press = (name) => page.getByRole('button', { name, exact: true }).press('Enter');
  const visit = (name) => page.getByRole('navigation').getByRole('link', { name }).click();
  const getField = (label) => page.locator('.field', { has: page.getByLabel(label) });
  const save = async (message) => {
    await page.locator('#toasts').evaluate((toasts) => toasts.replaceChildren());
    await press('Save');
    await page.getByText(message).waitFor();
  };
  const expectFieldError = async (label, message) => {
    await save(message);
    assert.match(await getField(label).getByRole('alert').textContent(), message);
    assert.equal(await page.getByLabel(label).getAttribute('aria-invalid'), 'true');
    assert.equal(await page.locator('.toast').count(), 0);
  };
  const configure = (...args) =>
    promisify(execFile)(parameters.isoplug, ['config', '--home', parameters.home, ...args]);
  const [secret, storage] = [page.getByLabel('API key'), page.getByLabel('Where the secret is kept').first()];

  await page.getByLabel('Source').fill('typed source');
  await visit('notes');
  await save('There are no changes to save.');

  // The secret is typed first, and its storage is picked afterwards.
  await secret.fill('correct-horse');
  await storage.selectOption('environment');
  assert.equal(await secret.inputValue(), '');
  await expectFieldError('API key', /cannot store the typed secret/);
  await storage.selectOption('memory');
  await save('Settings saved.');
  assert.equal(await secret.inputValue(), '');
  await page.getByRole('button', { name: 'Side' }).click();
  const { sendRequest } = await connectToProbe(page.locator('.window iframe'));
  assert.equal((await sendRequest('rpc.invoke', { method: 'mirror' })).keyLength, 'correct-horse'.length);
  await press('Close window');
  await storage.selectOption('keyring');
  await expectFieldError('API key', /Type the secret/);
  await storage.selectOption('memory');

  for (const text of ['', '  ']) {
    await page.getByLabel('Server').fill(text);
    await expectFieldError('Server', /Server is required/);
  }
  await takeScreenshot('required');
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write']);
  await page.evaluate(() => navigator.clipboard.writeText('first line\nsecond line'));
  await secret.press('ControlOrMeta+v');
  await getField('API key').getByText('holds one line').waitFor();
  assert.equal(await secret.inputValue(), '');

  // Edits outlast Remove, a change by another process, Disable, Enable and another screen.
  await page.getByLabel('Server').fill('second');
  await secret.fill('replacement');
  await press('Remove');
  await getField('API key').getByText('not set').waitFor();
  await page.getByLabel('Server').focus();
  await configure('notes', '--set', 'colour=light\nblue', '--set', 'server=external');
  await getField('Colour').locator('textarea').waitFor();
  assert.equal(await page.getByLabel('Colour').inputValue(), 'light\nblue');
  assert.equal(await page.getByLabel('Server').and(page.locator(':focus')).count(), 1);
  await press('Disable');
  await press('Enable');
  await visit('Overview');
  assert.equal(await page.getByLabel('Source').inputValue(), 'typed source');
  await visit('notes');
  const texts = [page.getByLabel('Server'), secret, storage].map((control) => control.inputValue());
  assert.deepEqual(await Promise.all(texts), ['second', 'replacement', 'memory']);

  // Text that is typed while a save runs stays, as an edit.
  await page.locator('#toasts').evaluate((toasts) => toasts.replaceChildren());
  await page.getByLabel('Server').evaluate((input) => {
    input.form.requestSubmit();
    input.value = 'third';
  });
  await page.getByText('Settings saved.').waitFor();
  assert.deepEqual([await page.getByLabel('Server').inputValue(), await secret.inputValue()], ['third', '']);

  await visit('Weather');
  await page.getByLabel('City').fill('');
  await expectFieldError('City', /City is required/);
  await page.getByLabel('City').fill('Oslo');
  await page.getByLabel('Other options').fill('{"typed": 1234567890123456789}');
  await expectFieldError('Other options', /too large to be saved exactly/);
  await page.getByLabel('Other options').fill('{"typed": 2}');
  await configure('weather', '--set', 'days=4', '--set', 'external=1');
  await page.waitForFunction((input) => input.value === '4', await page.getByLabel('days').elementHandle());
  await save('Options saved.');
  assert.deepEqual(JSON.parse(await page.getByLabel('Other options').inputValue()), {
    external: 1,
    typed: 2,
  });
});
