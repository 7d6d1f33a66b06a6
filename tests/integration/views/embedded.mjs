// bridge.js in a page that has no policy of its own.

import assert from 'node:assert/strict';
import { parameters, runInBrowser, connectToProbe } from './browser.mjs';

await runInBrowser(async (page) => {
  await page.evaluate(async (sessions) => {
    const { mountView } = await import('/plugin-ui/bridge.js');
    globalThis.seen = [];
    const createRecorder = (name) => (text) => void seen.push([name, text]);
    const callbacks = {
      setTitle: createRecorder('title'),
      notify: createRecorder('notify'),
      confirmLink: createRecorder('link'),
    };
    const host = { ...callbacks, theme: { '--echo-text': 'red' } };
    globalThis.views = sessions.map((session) => mountView(document.body, session, host));
  }, parameters.sessions);
  const iframes = page.locator('iframe');
  const [plain, granted] = [await connectToProbe(iframes.first()), await connectToProbe(iframes.last())];
  assert.equal(await iframes.first().getAttribute('sandbox'), 'allow-scripts');
  assert.equal(await plain.frame.evaluate(() => origin), 'null');
  assert.deepEqual(await plain.frame.evaluate(() => host.config), { colour: 'red' });

  assert.equal((await plain.sendRequest('rpc.invoke', { method: 'mirror', params: 7 })).params, 7);
  assert.match(
    await plain.sendRequest('rpc.invoke', { method: 'hidden' }),
    /not among the plugin's rpc methods/,
  );
  assert.match(
    await plain.sendRequest('storage.set', { key: 'a', value: 'x'.repeat(1 << 20) }),
    /larger than 1 MiB/,
  );
  const loneSurrogateReply = await plain.frame.evaluate(() =>
    host.request('rpc.invoke', { method: 'mirror', params: 'a\u{1f600}'.slice(0, 2) }),
  );
  assert.equal(loneSurrogateReply.params, 'a\ufffd');
  assert.match(await plain.sendRequest('window.close'), /does not offer/);
  assert.match(
    await plain.sendRequest('notification.show', { message: 'no' }),
    /not granted ui.notifications/,
  );
  assert.deepEqual(await granted.sendRequest('notification.show', { message: 'yes' }), { shown: true });
  assert.match(await granted.sendRequest('external.open', { url: parameters.outside }), /declined/);
  await plain.sendRequest('window.setTitle', { title: 'New' });
  assert.deepEqual(await page.evaluate(() => seen), [
    ['notify', 'yes'],
    ['link', `${parameters.outside}/`],
    ['title', 'New'],
  ]);

  const hasColour = (expected) => document.documentElement.style.getPropertyValue('--echo-text') === expected;
  assert(await plain.frame.evaluate(hasColour, 'red'));
  await page.evaluate(() => views[0].setTheme({ '--echo-text': 'blue' }));
  await plain.frame.waitForFunction(hasColour, 'blue');

  // A request with a wrong nonce or with another view's identity gets no reply and has no effect.
  const answered = await plain.frame.evaluate(async ([own, other]) => {
    const ids = [];
    addEventListener('message', ({ data }) => ids.push(data.id));
    const send = (id, { nonce, pluginId, viewId }) => {
      const request = { id, method: 'storage.set', params: { key: id, value: 1 } };
      parent.postMessage({ type: 'echo-plugin-request', nonce, pluginId, viewId, ...request }, '*');
    };
    send('wrong', { ...own, nonce: 'wrong' });
    send('neighbour', other);
    send('right', own);
    await host.request('storage.get', { key: 'last' });
    return ids.filter((id) => !Number(id));
  }, parameters.sessions);
  assert.deepEqual(answered, ['right']);
  assert.equal((await plain.sendRequest('storage.get', { key: 'wrong' })).found, false);
  assert.equal((await granted.sendRequest('storage.get', { key: 'neighbour' })).found, false);

  // The Rust test checks that the server was not reached.
  const violated = await plain.frame.evaluate(async (outside) => {
    const waitForViolation = (attempt) =>
      new Promise((resolve) => {
        addEventListener('securitypolicyviolation', (event) => resolve(event.effectiveDirective), {
          once: true,
        });
        attempt();
      });
    return [
      await waitForViolation(() => fetch(outside).catch(() => {})),
      await waitForViolation(() => new WebSocket(outside.replace('http', 'ws'))),
      await waitForViolation(() => (new Image().src = outside)),
      await waitForViolation(() => import(`${outside}/a.js`).catch(() => {})),
    ];
  }, parameters.outside);
  assert.deepEqual(violated, ['connect-src', 'connect-src', 'img-src', 'script-src-elem']);
  await page.evaluate(() =>
    addEventListener('securitypolicyviolation', (event) => (globalThis.refused = event)),
  );
  await plain.frame.evaluate((url) => void setTimeout(() => (location.href = url)), parameters.outside);
  await page.waitForFunction(() => globalThis.refused?.effectiveDirective === 'frame-src');

  await page.evaluate(() => views.forEach((view) => view.unmount()));
  assert.equal(await iframes.count(), 0);
});
