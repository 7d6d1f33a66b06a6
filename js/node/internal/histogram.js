// The histograms of node:perf_hooks.

import { clearInterval, setInterval } from '../../core/timers.js';
import { setCloneFunction } from '../../web/cloning.js';
import { createArgTypeError, createOutOfRangeError } from './errors.js';
import { validateInteger, validateNumber } from './validate.js';

/** The minimum that an empty histogram reports. */
const NO_MINIMUM = 2 ** 63;

const getNanoseconds = () => Math.round(performance.now() * 1e6);

/** The number of values in each bucket, by the bucket's lower bound. */
const counts = Symbol('counts');
/** The `lowest` and `figures` options, which determine the widths of the buckets. */
const precision = Symbol('precision');

/**
 * Returns the bucket for `value`. Widths double with the magnitude, as in Node's HDR histogram, which bounds
 * memory use.
 * @param {Histogram} histogram
 * @param {number} value
 */
function getBucket(histogram, value) {
  const { lowest, figures } = histogram[precision];
  const bitLength = (/** @type {number} */ integer) => integer.toString(2).length;
  const significantBits = bitLength(2 * 10 ** figures - 1);
  const width = 2 ** Math.max(bitLength(lowest) - 1, bitLength(value) - significantBits);
  const start = value - (value % width);
  return { start, middle: start + Math.floor(width / 2), end: start + width - 1 };
}

/** @param {Histogram} histogram @param {number} value @param {number} occurrenceCount */
function addCount(histogram, value, occurrenceCount) {
  const { start } = getBucket(histogram, value);
  histogram[counts].set(start, (histogram[counts].get(start) ?? 0) + occurrenceCount);
}

class Histogram {
  /** @type {Map<number, number>} */
  [counts] = new Map();
  [precision] = { lowest: 1, figures: 3 };
  exceeds = 0;

  /** @param {(value: number) => number} term */
  #sum(term) {
    let total = 0;
    for (const [start, occurrenceCount] of this[counts])
      total += term(getBucket(this, start).middle) * occurrenceCount;
    return total;
  }

  /**
   * Returns the lower bound of the bucket that holds the value with the 1-based `rank`.
   * @param {number} rank
   */
  #findBucketStart(rank) {
    for (const [start, occurrenceCount] of [...this[counts]].sort(([a], [b]) => a - b)) {
      rank -= occurrenceCount;
      if (rank <= 0) return start;
    }
    return 0;
  }

  get count() {
    return this.#sum(() => 1);
  }

  get min() {
    return this[counts].keys().reduce((min, start) => Math.min(min, start), NO_MINIMUM);
  }

  get max() {
    const { count } = this;
    return count && getBucket(this, this.#findBucketStart(count)).end;
  }

  get mean() {
    return this.#sum((value) => value) / this.count;
  }

  get stddev() {
    const { mean, count } = this;
    return Math.sqrt(this.#sum((value) => (value - mean) ** 2) / count);
  }

  /** Each step halves the distance to 100, until the last bucket is reached. */
  get percentiles() {
    const { count, min } = this;
    const last = this.#findBucketStart(count);
    const steps = new Map(count > 0 ? [[0, min]] : []);
    for (let rest = 50, value = min; value < last; rest /= 2) {
      value = this.#findBucketStart(Math.ceil(((100 - rest) / 100) * count));
      steps.set(100 - rest, value);
    }
    return steps.set(100, last);
  }

  /** @param {number} percentile */
  percentile(percentile) {
    validateNumber(percentile, 'percentile');
    if (!(percentile > 0 && percentile <= 100))
      throw createOutOfRangeError('percentile', '> 0 && <= 100', percentile);
    const { count } = this;
    return count && getBucket(this, this.#findBucketStart(Math.round((percentile / 100) * count))).end;
  }

  reset() {
    this[counts].clear();
    this.exceeds = 0;
  }

  toJSON() {
    const { count, min, max, mean, exceeds, stddev } = this;
    return { count, min, max, mean, exceeds, stddev, percentiles: Object.fromEntries(this.percentiles) };
  }
}

// As in Node, a clone shares the counts of its original.
setCloneFunction(Histogram.prototype, (original) => Object.assign(new Histogram(), original));

export class RecordableHistogram extends Histogram {
  /** @type {number | undefined} */
  #lastDelta;
  #highest;

  static {
    setCloneFunction(this.prototype, (original) =>
      Object.assign(new this({ highest: original.#highest }), original),
    );
  }

  /** @param {{ lowest?: number | bigint, highest?: number | bigint, figures?: number }} [options] */
  constructor({ lowest = 1, highest = Number.MAX_SAFE_INTEGER, figures = 3 } = {}) {
    super();
    if (typeof lowest !== 'bigint') validateInteger(lowest, 'options.lowest', 1);
    validateInteger(figures, 'options.figures', 1, 5);
    this[precision] = { lowest: Number(lowest), figures };
    this.#highest = highest;
  }

  /** @param {number | bigint} value */
  record(value) {
    if (typeof value !== 'bigint') validateInteger(value, 'val', 0);
    else if (value < 0n) throw createOutOfRangeError('val', '>= 0', value);
    if (value > this.#highest) this.exceeds++;
    else addCount(this, Number(value), 1);
  }

  recordDelta() {
    const now = getNanoseconds();
    if (this.#lastDelta !== undefined) addCount(this, now - this.#lastDelta, 1);
    this.#lastDelta = now;
  }

  /** @param {unknown} other */
  add(other) {
    if (!(other instanceof RecordableHistogram))
      throw createArgTypeError('other', 'RecordableHistogram', other);
    for (const [value, occurrenceCount] of other[counts]) addCount(this, value, occurrenceCount);
  }
}

/** Samples the time between the ticks of a timer. */
export class EventLoopHistogram extends Histogram {
  /** @type {any} */
  #timer;
  #resolution;

  /** @param {{ resolution?: number }} [options] */
  constructor({ resolution = 10 } = {}) {
    super();
    validateInteger(resolution, 'options.resolution', 1);
    this.#resolution = resolution;
  }

  enable() {
    if (this.#timer) return false;
    let last = getNanoseconds();
    this.#timer = setInterval(() => {
      const now = getNanoseconds();
      addCount(this, now - last, 1);
      last = now;
    }, this.#resolution).unref();
    return true;
  }

  disable() {
    if (!this.#timer) return false;
    clearInterval(this.#timer);
    this.#timer = undefined;
    return true;
  }

  [Symbol.dispose]() {
    this.disable();
  }
}
