// The views that `isoplug new` writes.

import { runInBrowser } from './browser.mjs';

await runInBrowser(async (page) => {
  const view = page.frameLocator('main iframe');
  const open = (name) => page.getByRole('navigation').locator(`a[href="#/plugins/${name}/main"]`).click();
  await open('view');
  await view.getByText('Clicks: 0').waitFor();
  await view.getByRole('button').click();
  await view.getByText('Clicks: 1').waitFor();
  await open('hybrid');
  await view.getByText('Greeted so far: 0').waitFor();
  await open('view');
  await view.getByText('Clicks: 1').waitFor();
});
