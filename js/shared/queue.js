/** The number of consumed slots above which the array may be compacted. */
const COMPACTION_THRESHOLD = 1024;

/**
 * A FIFO queue with amortized constant-time operations. `Array.prototype.shift` is linear on a long array.
 * @template T
 */
export class Queue {
  /** The slots before `head` are consumed. @type {any[]} */
  slots = [];
  head = 0;

  get length() {
    return this.slots.length - this.head;
  }

  /** @returns {T} */
  peek() {
    return this.slots[this.head];
  }

  /** @param {T} item */
  push(item) {
    this.slots.push(item);
  }

  /** @param {T} item */
  unshift(item) {
    if (this.head > 0) this.slots[--this.head] = item;
    else this.slots.unshift(item);
  }

  /** The queue must not be empty. @returns {T} */
  shift() {
    const item = this.peek();
    this.slots[this.head++] = null;
    if (this.length === 0 || (this.head > COMPACTION_THRESHOLD && this.head > this.length)) {
      this.slots = this.toArray();
      this.head = 0;
    }
    return item;
  }

  /** @returns {T[]} */
  toArray() {
    return this.slots.slice(this.head);
  }

  /** Removes and returns all items. */
  drain() {
    const items = this.toArray();
    this.slots = [];
    this.head = 0;
    return items;
  }
}
