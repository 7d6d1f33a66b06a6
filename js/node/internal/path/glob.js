// Matching a path against a glob: `*`, `?`, `**`, `[...]`, `{a,b}`, `{1..3}` and the `@(a|b)` family.
// A pattern is matched by tracking the positions that each part can reach, so none backtracks.

import { createOutOfRangeError } from '../errors.js';

/**
 * Maps the positions in `items` reached before this step to those reached after it.
 * @typedef {(items: string[], from: Set<number>) => Set<number>} Step
 */

const MAX_ALTERNATIVES = 10_000;

/** @type {Record<string, string>} */
const POSIX_CLASSES = {
  alnum: '\\p{L}\\p{Nd}',
  alpha: '\\p{L}',
  blank: '\\p{Zs}\\t',
  cntrl: '\\p{Cc}',
  digit: '\\p{Nd}',
  lower: '\\p{Ll}',
  punct: '\\p{P}',
  space: '\\s',
  upper: '\\p{Lu}',
  word: '\\p{L}\\p{Nd}_',
  xdigit: '\\p{AHex}',
};

/** @param {number} count */
function checkAlternatives(count) {
  if (count > MAX_ALTERNATIVES)
    throw createOutOfRangeError('pattern', `a glob of at most ${MAX_ALTERNATIVES} alternatives`, count);
}

/** @param {string} body The text between the braces. */
function expandAlternatives(body) {
  const [first, last, step = '1'] = body.split('..');
  if (body.includes(',')) return body.split(',');
  const isNumeric = /\d/.test(first);
  const [from, to] = [first, last].map((end) => (isNumeric ? Number(end) : end.charCodeAt(0)));
  const stride = (Math.abs(Number(step)) || 1) * (to < from ? -1 : 1);
  const length = Math.floor((to - from) / stride) + 1;
  checkAlternatives(length);
  const width = /^0\d/.test(first) ? first.length : 0;
  return Array.from({ length }, (_, i) => from + i * stride).map((n) =>
    isNumeric ? `${n}`.padStart(width, '0') : String.fromCharCode(n),
  );
}

/**
 * Returns the brace-free patterns to which `pattern` expands.
 * @param {string} pattern
 */
export function expandBraces(pattern) {
  const innermost = /\{([^{},]*,[^{}]*|(?:-?\d+\.\.-?\d+|[a-z]\.\.[a-z])(?:\.\.-?\d+)?)\}/i;
  const expanded = [];
  const queue = new Set([pattern]);
  for (const text of queue) {
    const match = innermost.exec(text);
    if (!match) expanded.push(text);
    else for (const choice of expandAlternatives(match[1])) queue.add(text.replace(innermost, () => choice));
    checkAlternatives(queue.size);
  }
  return expanded;
}

/** @param {(item: string) => boolean} accepts @returns {Step} */
function matchOne(accepts) {
  return (items, from) =>
    new Set(
      [...from].filter((index) => index < items.length && accepts(items[index])).map((index) => index + 1),
    );
}

/** @param {Step} step @returns {Step} */
function matchRepeated(step) {
  return (items, from) => {
    const reached = new Set(from);
    for (const index of reached) for (const next of step(items, new Set([index]))) reached.add(next);
    return reached;
  };
}

/** @param {Step[]} steps @returns {Step} */
function matchSequence(steps) {
  return (items, from) => steps.reduce((reached, step) => step(items, reached), from);
}

/** @param {Step[]} steps @returns {Step} */
function matchAny(steps) {
  return (items, from) => new Set(steps.flatMap((step) => [...step(items, from)]));
}

const matchAnything = matchRepeated(matchOne(() => true));

/** @type {Record<string, (choice: Step) => Step>} */
const GROUPS = {
  '@': (choice) => choice,
  '?': (choice) => matchAny([choice, matchSequence([])]),
  '*': matchRepeated,
  '+': (choice) => matchSequence([choice, matchRepeated(choice)]),
  '!': (choice) => (items, from) =>
    new Set(
      [...from].flatMap((index) => [
        ...matchAnything(items, new Set([index])).difference(choice(items, new Set([index]))),
      ]),
    ),
};

/** @param {string} token A complete `[...]` expression. */
function parseCharacterClass(token) {
  const negated = /^\[[!^]/.test(token);
  const members = Array.from(
    token.slice(negated ? 2 : 1, -1).matchAll(/\[:(\w+):\]|(.)(?:-(.))?/gsu),
    ([, name, low, high = low]) =>
      name
        ? (/** @type {string} */ c) =>
            new RegExp(`[${Object.hasOwn(POSIX_CLASSES, name) ? POSIX_CLASSES[name] : ''}]`, 'u').test(c)
        : (/** @type {string} */ c) => c >= low && c <= high,
  );
  return matchOne((character) => members.some((has) => has(character)) !== negated);
}

/**
 * Pops `tokens`, which are in reverse order, up to the end of the name or of the alternative.
 * @param {string[]} tokens
 * @param {boolean} inGroup
 * @returns {Step}
 */
function parseSequence(tokens, inGroup) {
  const steps = [];
  while (tokens.length > 0 && !(inGroup && /^[|)]$/.test(String(tokens.at(-1))))) {
    const token = String(tokens.pop());
    if (/^.\($/.test(token)) {
      const choices = [];
      do choices.push(parseSequence(tokens, true));
      while (tokens.pop() === '|');
      steps.push(GROUPS[token[0]](matchAny(choices)));
    } else if (token === '*') steps.push(matchAnything);
    else if (token.length > 2) steps.push(parseCharacterClass(token));
    else steps.push(matchOne((character) => token === '?' || character === token));
  }
  return matchSequence(steps);
}

/**
 * Returns a predicate that matches one name against one segment of a pattern. Wildcards do not match a
 * leading dot.
 * @param {string} pattern
 * @returns {(name: string) => boolean}
 */
export function createNameMatcher(pattern) {
  const tokens = pattern.match(/[@?*+!]\((?=.*\))|\[[!^]?(?:\[:\w+:\]|.)(?:\[:\w+:\]|[^\]])*\]|./gsu) ?? [];
  const step = parseSequence(tokens.toReversed(), false);
  const matchesLeadingDot = /^(?:[@?*+]\((?:[^)]*\|)?)?(?:\.|\[\.\])/.test(pattern);
  return (name) => {
    if (/^\.{0,2}$/.test(name)) return name === pattern;
    const characters = [...name];
    return (matchesLeadingDot || name[0] !== '.') && step(characters, new Set([0])).has(characters.length);
  };
}

/**
 * Splits at slashes, dropping inner `.` and applying `..`. A leading or trailing slash leaves an empty name.
 * @param {string} path
 */
function splitNames(path) {
  const names = [];
  for (const [index, name] of path.split(/\/+/).entries()) {
    if (name === '..' && !/^(?:\.{0,2}|\*\*)$/.test(names.at(-1) ?? '')) names.pop();
    else if (name !== '.' || index === 0) names.push(name);
  }
  return names;
}

/** @param {string} path @param {string} pattern Uses forward slashes, as `path` does. */
export function matchesGlob(path, pattern) {
  const names = splitNames(path);
  const visible = matchOne((name) => name[0] !== '.');
  return expandBraces(pattern).some((alternative) => {
    const steps = splitNames(alternative).map((part, index, { length }) => {
      if (part !== '**') return matchOne(createNameMatcher(part));
      return index === length - 1 ? GROUPS['+'](visible) : matchRepeated(visible);
    });
    const reached = matchSequence(steps)(names, new Set([0]));
    return reached.has(names.length) || (names.at(-1) === '' && reached.has(names.length - 1));
  });
}
