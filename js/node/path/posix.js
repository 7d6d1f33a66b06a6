// `node:path/posix`.

export { posix as default } from '../path.js';
