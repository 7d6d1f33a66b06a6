// A mock of the three services that the example plugins call. It listens on loopback only.
//
//   node examples/nexa/services.mjs [PORT]

import { EventEmitter, once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

const WEATHER_KEY = 'demo-weather-key';
const CELSIUS = new Map([
  ['Oslo', 4],
  ['São Paulo', 27],
]);

/** The chat's messages. A message's id is its index. */
const messages = [{ room: 'lobby', author: 'guest', text: 'Is anyone there?', revisions: [] }];
const chat = new EventEmitter();

/** Each handler returns a status and a body, or writes the response itself. */
const routes = {
  'GET /weather'(request, query) {
    if (request.headers.authorization !== `Bearer ${WEATHER_KEY}`) return [401, { error: 'wrong key' }];
    const celsius = CELSIUS.get(query.get('city'));
    if (celsius === undefined) return [404, { error: 'unknown city' }];
    return [200, { degrees: query.get('units') === 'imperial' ? Math.round(celsius * 1.8 + 32) : celsius }];
  },

  async 'GET /messages'(_, query) {
    const from = Number(query.get('from'));
    while (messages.length <= from) await once(chat, 'posted');
    return [200, messages.map((message, id) => ({ id, ...message })).slice(from)];
  },

  async 'POST /messages'(request) {
    const id = messages.push({ ...(await json(request)), revisions: [] }) - 1;
    chat.emit('posted');
    return [201, { id }];
  },

  async 'PATCH /messages'(request, query) {
    const message = messages[Number(query.get('id'))];
    message.revisions.push(message.text);
    return [200, Object.assign(message, await json(request))];
  },

  // A mock model that echoes the last message, one word at a time.
  async 'POST /completions'(request, _, response) {
    const words = (await json(request)).messages.at(-1).content.split(/(?<= )/);
    for (const delta of words) response.write(`${JSON.stringify({ delta })}\n`);
    response.end(`${JSON.stringify({ read: words.length, written: words.length })}\n`);
  },
};

const server = createServer(async (request, response) => {
  const { pathname, searchParams } = new URL(request.url, 'http://127.0.0.1');
  const route = routes[`${request.method} ${pathname}`] ?? (() => [404, { error: 'no such route' }]);
  let result;
  try {
    result = await route(request, searchParams, response);
  } catch (error) {
    result = [400, { error: error.message }];
  }
  if (result)
    response.writeHead(result[0], { 'content-type': 'application/json' }).end(JSON.stringify(result[1]));
});
server.listen(Number(process.argv[2] ?? 8787), '127.0.0.1', () => {
  console.log(`127.0.0.1:${server.address().port}`);
});
