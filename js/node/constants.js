// `node:constants`: the deprecated flat table of `os.constants` and `fs.constants`.

import { load } from '../core/lazy.js';

const { errno, signals, priority } = load('node/os.js').default.constants;

export default { ...errno, ...signals, ...priority, ...load('node/fs.js').default.constants };
