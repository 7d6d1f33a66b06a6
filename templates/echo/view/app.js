import { request } from './bridge.js';

const [output] = document.getElementsByTagName('output');
const [button] = document.getElementsByTagName('button');

const stored = await request('storage.get', { key: 'clicks' });
let clicks = Number(stored.value);
output.textContent = `Clicks: ${clicks}`;

button.addEventListener('click', async () => {
  clicks += 1;
  output.textContent = `Clicks: ${clicks}`;
  await request('storage.set', { key: 'clicks', value: clicks });
});
