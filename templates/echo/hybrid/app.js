import { request } from './bridge.js';

const [output] = document.getElementsByTagName('output');
const [button] = document.getElementsByTagName('button');

async function refresh() {
  const greeted = await request('rpc.invoke', { method: 'greetings.count' });
  output.textContent = `Greeted so far: ${greeted}`;
}

button.addEventListener('click', refresh);
await refresh();
