// `node:path`: the POSIX and Windows variants. The default export is the current platform's.

import { createFlavor } from './internal/path/flavor.js';

const isWindows = process.platform === 'win32';

/** A drive or a network share (which also matches `\\?\C:`), and then an optional separator. */
const WINDOWS_ROOT = /^(?:([a-z]:)|[\\/]{2}([^\\/]+)[\\/]+([^\\/]+))?([\\/])?/i;

export const posix = createFlavor({
  sep: '/',
  delimiter: ':',
  separators: '/',
  parseRoot: (path) => ({ length: Number(path[0] === '/'), device: '', absolute: path[0] === '/' }),
  foldCase: (name) => name,
  cwd: () =>
    isWindows
      ? process
          .cwd()
          .replaceAll('\\', '/')
          .replace(/^[^/]*/, '')
      : process.cwd(),
});

export const win32 = createFlavor({
  sep: '\\',
  delimiter: ';',
  separators: '\\/',
  parseRoot(path) {
    const [root = '', drive, server, share, separator] = WINDOWS_ROOT.exec(path) ?? [];
    const device = drive ?? (server ? `\\\\${server}\\${share}` : '');
    return { length: root.length, device, absolute: Boolean(server ?? separator) };
  },
  foldCase: (name) => name.toLowerCase(),
  cwd: () => process.cwd(),
});

win32.toNamespacedPath = (path) => {
  if (typeof path !== 'string' || path === '') return path;
  const resolved = win32.resolve(path);
  if (/^\\\\[^?.]/.test(resolved)) return `\\\\?\\UNC${resolved.slice(1)}`;
  return /^[a-z]:/i.test(resolved) ? `\\\\?\\${resolved}` : resolved;
};

for (const flavor of [posix, win32]) Object.assign(flavor, { win32, posix });

export default isWindows ? win32 : posix;
