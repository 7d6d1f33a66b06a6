// The task board, with its page, its window and its settings.

import assert from 'node:assert/strict';
import { runInBrowser } from './browser.mjs';

await runInBrowser(async (page, takeScreenshot) => {
  await page.context().grantPermissions(['clipboard-read', 'clipboard-write']);
  const nav = page.getByRole('navigation');
  const [board, capture] = [page.frameLocator('main iframe'), page.frameLocator('.window iframe')];
  const addTask = async (view, title) => {
    await view.getByLabel('New task').fill(title);
    await view.getByLabel('New task').press('Enter');
    await board.getByText(title).waitFor();
  };
  await nav.getByRole('link', { name: 'Task board' }).waitFor();
  assert(!page.url().includes('token'));
  await takeScreenshot('overview');
  await nav.getByRole('link', { name: 'Task board' }).click();
  assert(page.url().endsWith('#/plugins/task-board/board'));
  for (const title of ['Profile the slow import', 'Review the retry policy', 'Write the release notes']) {
    await addTask(board, title);
  }
  await board.getByLabel('Profile the slow import').check();
  await page.getByRole('heading', { name: 'Task board (2 open)' }).waitFor();
  await board.getByRole('button', { name: 'Copy' }).click();
  await page.getByRole('status').getByText('Copied as Markdown.').waitFor();
  assert.match(
    await page.evaluate(() => navigator.clipboard.readText()),
    /^- \[x\] Profile the slow import\n/,
  );

  // The window's task reaches the board as an event of the backend.
  await nav.getByRole('button', { name: 'Quick task' }).press('Enter');
  await addTask(capture, 'Update the lock file');
  await page.getByRole('status').getByText('Added: Update the lock file').waitFor();
  const draft = 'Ask about the flaky upload test';
  await capture.getByLabel('New task').fill(draft);

  const window = page.getByRole('dialog', { name: 'Quick task' });
  const drag = async (handle, x, y) => {
    const from = await handle.boundingBox();
    await page.mouse.move(from.x + 8, from.y + 8);
    await page.mouse.down();
    await page.mouse.move(from.x + 8 + x, from.y + 8 + y, { steps: 3 });
    await page.mouse.up();
  };
  const { x, y, ...size } = await window.boundingBox();
  assert.deepEqual(size, { width: 340, height: 230 });
  await drag(window.locator('header'), -60, -30);
  await drag(window.getByLabel('Resize'), 20, -200);
  await window.locator('header').press('ArrowRight');
  assert.deepEqual(await window.boundingBox(), { x: x - 44, y: y - 30, width: 360, height: 190 });
  await takeScreenshot('board-light');

  const getColour = (view) => view.locator('body').evaluate((body) => getComputedStyle(body).color);
  const light = await getColour(board);
  await page.getByRole('button', { name: 'Dark theme' }).click();
  for (const frame of page.mainFrame().childFrames()) {
    await frame.waitForFunction((light) => getComputedStyle(document.body).color !== light, light);
  }
  await takeScreenshot('board-dark');
  await board.getByLabel('Hide finished').check();

  // The window's document stays the same across screens.
  await capture.locator('body').evaluate((body) => (body.dataset.mark = 'kept'));
  await nav.getByRole('link', { name: 'Tasks' }).click();
  await page.getByRole('log').getByText('added "Update the lock file"').waitFor();
  assert.equal(await capture.locator('body').getAttribute('data-mark'), 'kept');
  await capture.getByLabel('New task').press('Escape');
  await window.waitFor({ state: 'detached' });
  await page.getByText('task_board_add').waitFor();
  await takeScreenshot('plugin-dark');

  await page.getByLabel('Heading').fill('Before the release');
  await page.getByLabel('Order').selectOption('Newest first');
  await page.getByLabel('Most open tasks').fill('3');
  await page.getByRole('button', { name: 'Save' }).click();
  await page.getByText('Settings saved.').waitFor();

  // Storage and the token persist across a page reload.
  await page.reload();
  await nav.getByRole('link', { name: 'Task board' }).click();
  await board.getByRole('heading', { name: 'Before the release' }).waitFor();
  await board.getByText('Update the lock file').waitFor();
  const titles = ['Update the lock file', 'Write the release notes', 'Review the retry policy'];
  assert.deepEqual(await board.locator('li span').allTextContents(), titles);
  await nav.getByRole('button', { name: 'Quick task' }).click();
  await capture.getByLabel('New task').click();
  assert.equal(await capture.getByLabel('New task').inputValue(), draft);
  await capture.getByRole('button', { name: 'Add task' }).click();
  await capture.getByText('3 tasks are open already').waitFor();
});
