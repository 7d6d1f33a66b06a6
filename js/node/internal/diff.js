// The shortest edit script between two lists, by Myers' algorithm.

/**
 * @typedef {[side: 1 | 0 | -1, item: string]} Edit `side` is 1 if the item is only in `actual`, -1 if only in
 *   `expected`, and 0 if in both.
 */

/**
 * Memory use is quadratic in the edit count. Above this count, the lists are treated as entirely different.
 */
const MAX_EDITS = 2000;

/**
 * Selects which of two equivalent items to show.
 * @param {string} a
 * @param {string} b
 */
const selectLonger = (a, b) => (b.length > a.length ? b : a);

/** @param {ArrayLike<string>} actual @param {ArrayLike<string>} expected @returns {Edit[]} */
export function diff(
  actual,
  expected,
  isEqual = (/** @type {string} */ a, /** @type {string} */ b) => a === b,
) {
  /**
   * `reach[edits][added]` is the furthest index in `actual` after `edits` edits, `added` of them from
   * `actual`.
   * @type {Int32Array[]}
   */
  const reach = [];
  /**
   * Returns whether the best path to that point ends with an item of `expected`.
   * @param {number} edits
   * @param {number} added
   */
  const endsInExpected = (edits, added) =>
    added === 0 || (added < edits && reach[edits - 1][added - 1] < reach[edits - 1][added]);
  /**
   * Returns the index in `actual` after the last edit.
   * @param {number} edits
   * @param {number} added
   */
  const getStartIndex = (edits, added) => {
    if (edits === 0) return 0;
    return endsInExpected(edits, added) ? reach[edits - 1][added] : reach[edits - 1][added - 1] + 1;
  };

  /** @param {number} total @param {number} totalAdded */
  function backtrack(total, totalAdded) {
    /** @type {Edit[]} */
    const path = [];
    for (let edits = total, added = totalAdded; edits >= 0; edits--) {
      const start = getStartIndex(edits, added);
      const shift = edits - 2 * added;
      for (let x = reach[edits][added] - 1; x >= start; x--)
        path.push([0, selectLonger(actual[x], expected[x + shift])]);
      if (edits === 0) break;
      if (endsInExpected(edits, added)) path.push([-1, expected[start + shift - 1]]);
      else {
        path.push([1, actual[start - 1]]);
        added--;
      }
    }
    return path.reverse();
  }

  for (let edits = 0; edits <= MAX_EDITS; edits++) {
    reach.push(new Int32Array(edits + 1));
    for (let added = 0; added <= edits; added++) {
      let x = getStartIndex(edits, added);
      let y = x + edits - 2 * added;
      while (x < actual.length && y < expected.length && isEqual(actual[x], expected[y]))
        [x, y] = [x + 1, y + 1];
      reach[edits][added] = x;
      if (x >= actual.length && y >= expected.length) return backtrack(edits, added);
    }
  }
  /** @param {ArrayLike<string>} list @param {1 | -1} side */
  const toEdits = (list, side) => Array.from(list, (item) => /** @type {Edit} */ ([side, item]));
  return [...toEdits(actual, 1), ...toEdits(expected, -1)];
}
