// A view opens no connection by navigation, by a frame or by WebRTC. The targets are this script's
// own loopback servers. Each attempt is repeated without the header, where it must arrive.

import assert from 'node:assert/strict';
import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { createServer } from 'node:net';
import { parameters, runInBrowser } from './browser.mjs';

const ATTEMPTS = {
  navigation: ({ url }) => void setTimeout(() => (location.href = url)),
  frame: ({ url }) => void (document.body.innerHTML = `<iframe src="${url}"></iframe>`),
  refresh: ({ url }) => void (document.head.innerHTML = `<meta http-equiv=refresh content="0;url=${url}">`),
  async webrtc({ stunUrl }) {
    try {
      globalThis.peer = new RTCPeerConnection({ iceServers: [{ urls: stunUrl }] });
      peer.createDataChannel('data');
      await peer.setLocalDescription();
    } catch {
      // The test expects this to throw.
    }
  },
};

/** Listens on TCP and UDP until the script ends. */
async function startTarget() {
  const [tcp, udp, { promise: reached, resolve }] = [
    createServer(),
    createSocket('udp4'),
    Promise.withResolvers(),
  ];
  await Promise.all(
    [tcp.listen(0, '127.0.0.1'), udp.bind(0, '127.0.0.1')].map((server) => once(server.unref(), 'listening')),
  );
  const addresses = {
    url: `http://127.0.0.1:${tcp.address().port}/`,
    stunUrl: `stun:127.0.0.1:${udp.address().port}`,
  };
  const target = { addresses, reached, isReached: false };
  const recordContact = () => resolve((target.isReached = true));
  tcp.on('connection', (socket) => recordContact(socket.destroy()));
  udp.on('message', recordContact);
  return target;
}

await runInBrowser(async (page) => {
  const sessions = parameters.sessions.values();
  const runAttempt = async (attempt, path) => {
    await page.evaluate(
      async (session) => {
        const { mountView } = await import('/plugin-ui/bridge.js');
        const { frame } = mountView(document.body, session);
        await new Promise((resolve) => frame.addEventListener('load', resolve));
      },
      { ...sessions.next().value, ...path },
    );
    const [target, iframe] = [await startTarget(), await page.locator('iframe').last().elementHandle()];
    await (await iframe.contentFrame()).evaluate(attempt, target.addresses);
    return target;
  };
  const confined = [];
  for (const [name, attempt] of Object.entries(ATTEMPTS)) confined.push([name, await runAttempt(attempt)]);
  for (const attempt of Object.values(ATTEMPTS)) {
    const { reached } = await runAttempt(attempt, { entry: '/plugin-ui/control' });
    const timeout = once(AbortSignal.timeout(60_000), 'abort').then(() => false);
    assert(await Promise.race([reached, timeout]), `the control for ${attempt.name} did not connect`);
  }
  assert.deepEqual(
    confined.filter(([, target]) => target.isReached).map(([name]) => name),
    [],
  );
});
