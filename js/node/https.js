// The part of `node:https` that opens no socket.

import http from './http.js';

export default { Agent: http.Agent, globalAgent: new http.Agent() };
