// A plugin's screen: its text, its log, its secrets, and what its views may request from the page.

import assert from 'node:assert/strict';
import { parameters, runInBrowser, connectToProbe } from './browser.mjs';

await runInBrowser(async (page, takeScreenshot) => {
  const { markup, linked } = parameters;
  const SECRET = 'correct-horse-battery';
  const received = [];
  page.on('websocket', (socket) => socket.on('framereceived', ({ payload }) => received.push(payload)));
  await page.reload();
  const press = (name) => page.getByRole('button', { name, exact: true }).press('Enter');
  const connectToWindow = () => connectToProbe(page.locator('.window iframe'));

  await page.getByRole('main').getByText('<b>cannot start</b>').waitFor();
  await page.getByRole('navigation').getByRole('link', { name: markup }).click();
  await page.getByRole('heading', { name: markup }).waitFor();
  await page.getByText(`${markup}\\u{202e}`).waitFor();

  await page.getByLabel('Where the secret is kept').selectOption('memory');
  await page.getByLabel('API key').fill(SECRET);
  await page.getByLabel('Loud').check();
  await press('Save');
  await page.getByText('set', { exact: true }).waitFor();
  assert.equal(await page.getByLabel('API key').inputValue(), '');
  await page.getByRole('button', { name: 'Side' }).click();
  const { frame, sendRequest } = await connectToWindow();
  assert.deepEqual(await frame.evaluate(() => host.config), { colour: 'red', loud: true });
  assert.equal((await sendRequest('rpc.invoke', { method: 'mirror' })).keyLength, SECRET.length);

  // The log and the statistics update.
  await sendRequest('rpc.invoke', { method: 'fail', params: markup });
  await page.getByRole('log').getByText(markup).waitFor();
  await page.locator('.figures div', { hasText: /^Errors1$/ }).waitFor();
  await sendRequest('window.setTitle', { title: markup });
  await page.locator('.window header').getByText(markup).waitFor();
  await sendRequest('notification.show', { message: markup });
  await page.getByRole('status').getByText(markup).waitFor();
  assert.equal(await page.locator('b, img[src="x"]').count(), 0);
  await takeScreenshot('plugin-light');

  for (const method of ['approve', 'configure', 'state'])
    assert.match(await sendRequest(method, {}), /has no method/);
  const evaluateInView = (code) => frame.evaluate(code).catch(String);
  assert.match(await evaluateInView(() => parent.localStorage.token), /SecurityError/);
  assert.match(await evaluateInView(() => localStorage.token), /SecurityError/);
  assert.match(await evaluateInView(() => fetch('/')), /Failed to fetch/);

  const declined = sendRequest('external.open', { url: linked });
  await press('Cancel');
  assert.match(await declined, /declined/);
  const [opened, popup] = [
    sendRequest('external.open', { url: linked }),
    page.context().waitForEvent('page'),
  ];
  await page.getByRole('dialog', { name: 'probe wants to open a link' }).waitFor();
  await takeScreenshot('link');
  await press('Open');
  assert.deepEqual(await opened, { opened: true });
  await (await popup).waitForURL(`${linked}/`);
  await (await popup).close();
  const blocked = sendRequest('external.open', { url: linked });
  await press('Block its links');
  assert.match(await blocked, /declined/);
  assert.match(await sendRequest('external.open', { url: linked }), /declined/);

  // No view is mounted that could capture keystrokes meant for a secret.
  await page.getByLabel('API key').focus();
  assert.equal(await page.locator('iframe').count(), 0);
  await page.keyboard.press('Tab');
  assert.deepEqual(await (await connectToWindow()).sendRequest('window.setTitle', { title: 'Back' }), {
    title: 'Back',
  });

  await press('Close window');
  await press('Remove');
  await page.getByText('not set').waitFor();
  await press('Reload');
  await page.getByText('Reloaded.').waitFor();
  await press('Disable');
  await page.locator('.heading').getByText('disabled').waitFor();
  await press('Enable');
  await page.locator('.heading').getByText('active').waitFor();
  assert(received.length > 0 && !received.join().includes(SECRET));

  await page.evaluate(() => (localStorage.token = 'guess'));
  await page.reload();
  await page.getByText('Not connected').waitFor();
});
