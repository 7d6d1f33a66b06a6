// `node:console`: the global console.

export { console as default } from '../web/console.js';
