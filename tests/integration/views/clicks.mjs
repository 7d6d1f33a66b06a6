// The second of two clicks or key presses does not act on the control that replaced the first one's.

import assert from 'node:assert/strict';
import { runInBrowser } from './browser.mjs';

await runInBrowser(async (page) => {
  const methods = [];
  page.on('websocket', (socket) =>
    socket.on('framesent', ({ payload }) => methods.push(JSON.parse(payload).request.method)),
  );
  await page.reload();
  const getButton = (name) => page.getByRole('button', { name, exact: true });
  const visit = (name) => page.getByRole('navigation').getByRole('link', { name }).click();
  const waitForState = (state) => page.locator('.heading .badge').getByText(state).waitFor();
  /** The second click of a double-click, where the pointer is. */
  const repeatClick = async () => {
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
  };
  /** Sends a separate click to the first element that matches `selector`, as soon as it is added. */
  const clickOnceAdded = (body, selector) =>
    body.evaluate((body, selector) => {
      const observer = new MutationObserver(() => {
        const target = body.querySelector(selector);
        if (!target) return;
        observer.disconnect();
        // A script can send an event to a disabled control, which a pointer cannot.
        if (target.matches(':disabled')) return;
        target.dispatchEvent(new MouseEvent('click', { bubbles: true, cancelable: true, detail: 1 }));
      });
      observer.observe(body, { childList: true, subtree: true });
    }, selector);

  await visit('notes');
  await clickOnceAdded(page.locator('body'), '.heading .primary');
  await getButton('Disable').click();
  await waitForState('disabled');
  await getButton('Enable').and(page.locator(':not([aria-disabled])')).waitFor();
  await repeatClick();

  await getButton('Enable in this workspace').click();
  await waitForState('active');
  await getButton('Disable').press('Enter');
  await waitForState('disabled');
  // The badge changes before the unload ends, and the buttons after it.
  await getButton('Enable').waitFor();
  await page.keyboard.press('Enter');

  await visit('Task board');
  const board = page.frameLocator('main iframe');
  const addTask = async (title) => {
    await board.getByLabel('New task').fill(title);
    await board.getByLabel('New task').press('Enter');
    await board.getByText(title).waitFor();
  };
  for (const title of ['first', 'second', 'third']) await addTask(title);
  assert.deepEqual(
    methods.filter((method) => /^(dis|en)able$/.test(method)),
    ['disable', 'enable', 'disable'],
  );

  await clickOnceAdded(board.locator('body'), 'li button');
  await board.getByLabel('Remove').first().click();
  await board.getByText('first').waitFor({ state: 'detached' });
  await board.locator('fieldset:enabled').waitFor({ state: 'attached' });
  await repeatClick();
  // The backend takes calls in order, so a second removal would show by now.
  await addTask('fourth');
  assert.deepEqual(await board.locator('li span').allTextContents(), ['second', 'third', 'fourth']);

  await board.getByLabel('New task').fill('a draft');
  await board.getByLabel('second').check();
  await page.getByRole('heading', { name: 'Task board (2 open)' }).waitFor();
  await visit('Overview');
  await visit('Task board');
  await board.getByLabel('New task').click();
  assert.equal(await board.getByLabel('New task').inputValue(), 'a draft');
});
