// File metadata: `Stats` and `Dirent`.

import { constants } from './constants.js';

const INTEGER_FIELDS = ['dev', 'mode', 'nlink', 'uid', 'gid', 'rdev', 'blksize', 'ino', 'size', 'blocks'];
const TIME_FIELDS = ['atime', 'mtime', 'ctime', 'birthtime'];
const TYPES = {
  isFile: constants.S_IFREG,
  isDirectory: constants.S_IFDIR,
  isSymbolicLink: constants.S_IFLNK,
  isFIFO: constants.S_IFIFO,
  isSocket: constants.S_IFSOCK,
  isCharacterDevice: constants.S_IFCHR,
  isBlockDevice: constants.S_IFBLK,
};

/** @param {object} prototype @param {(self: any) => number} getMode */
function defineTypeTests(prototype, getMode) {
  for (const [name, bits] of Object.entries(TYPES)) {
    /** @this {unknown} */
    const value = function () {
      return (getMode(this) & constants.S_IFMT) === bits;
    };
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
  }
}

/** Not a class, because packages call it as a function on their own objects. */
export function Stats() {}

defineTypeTests(Stats.prototype, (stats) => Number(stats.mode));

// Most callers never read a date, so each is created at first use.
for (const name of TIME_FIELDS) {
  Object.defineProperty(Stats.prototype, name, {
    enumerable: true,
    configurable: true,
    get() {
      return (this[name] = new Date(Math.round(Number(this[`${name}Ms`]))));
    },
    set(value) {
      Object.defineProperty(this, name, { value, enumerable: true, writable: true, configurable: true });
    },
  });
}

const MILLISECOND_FIELDS = TIME_FIELDS.map((name) => `${name}Ms`);

/**
 * @param {number[]} numbers The fields, in the order in which Rust lists them.
 * @param {boolean} [bigint]
 * @returns {any}
 */
export function toStats(numbers, bigint) {
  const stats = Object.create(Stats.prototype);
  for (let i = 0; i < INTEGER_FIELDS.length; i++)
    stats[INTEGER_FIELDS[i]] = bigint ? BigInt(numbers[i]) : numbers[i];
  for (let i = 0, index = INTEGER_FIELDS.length; i < TIME_FIELDS.length; i++, index += 2) {
    if (bigint) {
      const nanoseconds = BigInt(numbers[index]) * 1_000_000_000n + BigInt(numbers[index + 1]);
      stats[MILLISECOND_FIELDS[i]] = nanoseconds / 1_000_000n;
      stats[`${TIME_FIELDS[i]}Ns`] = nanoseconds;
    } else {
      stats[MILLISECOND_FIELDS[i]] = numbers[index] * 1e3 + numbers[index + 1] / 1e6;
    }
  }
  return stats;
}

/** @param {number[]} numbers @param {boolean} [bigint] */
export function toStatFs(numbers, bigint) {
  const names = ['type', 'bsize', 'blocks', 'bfree', 'bavail', 'files', 'ffree'];
  return Object.fromEntries(names.map((name, i) => [name, bigint ? BigInt(numbers[i]) : numbers[i]]));
}

export class Dirent {
  #mode;

  /** @param {any} name @param {number} mode @param {string} parentPath */
  constructor(name, mode, parentPath) {
    this.name = name;
    this.parentPath = parentPath;
    this.#mode = mode;
  }

  static {
    defineTypeTests(this.prototype, (entry) => entry.#mode);
  }
}
