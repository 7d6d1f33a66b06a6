// The functions of `node:path`, for both POSIX and Windows: a path is a root followed by names.

import { load } from '../../../core/lazy.js';
import { validateObject, validateString } from '../validate.js';

/**
 * @typedef {object} Root
 * @property {number} length The length of the root in the path.
 * @property {string} device The drive or network share, with normalized separators. Empty on POSIX.
 * @property {boolean} absolute
 */

/**
 * @typedef {object} Syntax
 * @property {string} sep
 * @property {string} delimiter
 * @property {string} separators Every character that may separate names.
 * @property {(path: string) => Root} parseRoot
 * @property {(name: string) => string} foldCase Case-folds a name, so that names of the same file are equal.
 * @property {() => string} cwd
 */

/** @param {string} base */
function getExtension(base) {
  const dot = base.lastIndexOf('.');
  return dot <= 0 || base === '..' ? '' : base.slice(dot);
}

/** @param {Syntax} syntax */
export function createFlavor({ sep, delimiter, separators, parseRoot, foldCase, cwd }) {
  const anySeparator = new RegExp(`[${RegExp.escape(separators)}]`);
  const isSeparator = (/** @type {string | undefined} */ character) =>
    character !== undefined && separators.includes(character);

  /**
   * Splits `tail` into names, removes `.`, and resolves `..` where possible.
   * @param {string} tail
   * @param {boolean} absolute
   */
  function splitNames(tail, absolute) {
    const names = [];
    for (const name of tail.split(anySeparator)) {
      if (name === '' || name === '.') continue;
      if (name !== '..') names.push(name);
      else if (names.length > 0 && names.at(-1) !== '..') names.pop();
      else if (!absolute) names.push(name);
    }
    return names;
  }

  /**
   * Finds the last name in `path`, ignoring trailing separators.
   * @param {string} path
   * @param {number} from The index at which the names begin.
   */
  function findLastName(path, from) {
    let end = path.length;
    while (end > from && isSeparator(path[end - 1])) end--;
    let start = end;
    while (start > from && !isSeparator(path[start - 1])) start--;
    return { start, base: path.slice(start, end) };
  }

  /** @param {string} path */
  function validateAndParseRoot(path) {
    validateString(path, 'path');
    return parseRoot(path);
  }

  /** @param {string} path */
  function normalize(path) {
    const { length, device, absolute } = validateAndParseRoot(path);
    let tail = splitNames(path.slice(length), absolute).join(sep) || (absolute ? '' : '.');
    if (tail && isSeparator(path.at(-1))) tail += sep;
    // A relative path must not normalize to one that starts with a drive.
    if (length === 0 && parseRoot(tail).length > 0) return `.${sep}${tail}`;
    return device + (absolute ? sep : '') + tail;
  }

  /** @param {...string} paths */
  function join(...paths) {
    for (const path of paths) validateString(path, 'path');
    const parts = paths.filter(Boolean);
    let joined = parts.join(sep);
    // Only the first part may begin a network path.
    if (
      isSeparator(joined[0]) &&
      !(isSeparator(parts[0][1]) && parts[0].length > 2 && !isSeparator(parts[0][2]))
    ) {
      let first = 1;
      while (isSeparator(joined[first])) first++;
      joined = sep + joined.slice(first);
    }
    return normalize(joined);
  }

  /** @param {...string} paths */
  function resolve(...paths) {
    let device = '';
    let absolute = false;
    let tail = '';
    const isComplete = () => absolute && (device !== '' || sep === '/');
    for (let i = paths.length - 1; i >= -1 && !isComplete(); i--) {
      const path = i >= 0 ? paths[i] : cwd();
      validateString(path, `paths[${i}]`);
      const root = parseRoot(path);
      if (device && root.device && foldCase(root.device) !== foldCase(device)) continue;
      device ||= root.device;
      if (!absolute) [absolute, tail] = [root.absolute, path.slice(root.length) + sep + tail];
    }
    return device + sep + splitNames(tail, true).join(sep);
  }

  /** @param {string} from @param {string} to */
  function relative(from, to) {
    validateString(from, 'from');
    validateString(to, 'to');
    const resolved = [resolve(from), resolve(to)];
    const [source, target] = resolved.map((path) => splitNames(path, true));
    let commonCount = 0;
    while (
      commonCount < Math.min(source.length, target.length) &&
      foldCase(source[commonCount]) === foldCase(target[commonCount])
    )
      commonCount++;
    if (commonCount === 0 && resolved.some((path) => parseRoot(path).device)) return resolved[1];
    return [...source.slice(commonCount).fill('..'), ...target.slice(commonCount)].join(sep);
  }

  /** @param {string} path */
  function parse(path) {
    const { length } = validateAndParseRoot(path);
    const { start, base } = findLastName(path, length);
    const ext = getExtension(base);
    const root = path.slice(0, length);
    return {
      root,
      dir: start > length ? path.slice(0, start - 1) : root,
      base,
      ext,
      name: base.slice(0, base.length - ext.length),
    };
  }

  /** @param {string} path */
  function dirname(path) {
    const { dir } = parse(path);
    // POSIX gives exactly two leading slashes an implementation-defined meaning.
    return sep === '/' && dir === '/' && /^\/\/[^/]/.test(path) ? '//' : dir || '.';
  }

  /** @param {string} path @param {string} [suffix] */
  function basename(path, suffix = '') {
    validateString(suffix, 'suffix');
    const { device } = validateAndParseRoot(path);
    const { base } = findLastName(path, device.length === 2 ? 2 : 0);
    if (suffix === path) return '';
    return base !== suffix && base.endsWith(suffix) ? base.slice(0, base.length - suffix.length) : base;
  }

  /** @param {Partial<ReturnType<typeof parse>>} parts */
  function format(parts) {
    validateObject(parts, 'pathObject');
    const { root, name, ext } = parts;
    const dir = parts.dir || root || '';
    const base = parts.base || `${name || ''}${ext && ext[0] !== '.' ? '.' : ''}${ext || ''}`;
    return !dir || dir === root ? dir + base : dir + sep + base;
  }

  /** @param {string} path @param {string} pattern @returns {boolean} */
  function matchesGlob(path, pattern) {
    validateString(path, 'path');
    validateString(pattern, 'pattern');
    const toForwardSlashes = (/** @type {string} */ text) => text.replaceAll('\\', '/');
    return load('node/internal/path/glob.js').matchesGlob(
      sep === '/' ? path : toForwardSlashes(path),
      toForwardSlashes(pattern),
    );
  }

  return {
    resolve,
    normalize,
    isAbsolute: (/** @type {string} */ path) => validateAndParseRoot(path).absolute,
    join,
    relative,
    toNamespacedPath: (/** @type {string} */ path) => path,
    dirname,
    basename,
    extname: (/** @type {string} */ path) => getExtension(basename(path)),
    format,
    parse,
    matchesGlob,
    sep,
    delimiter,
  };
}
