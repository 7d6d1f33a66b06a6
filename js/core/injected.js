// Dependency injection: the functions that lower layers need from higher ones, which they may not import.

/**
 * `bootstrap/main.js` supplies each function, and each loads its module at first use.
 * @typedef {object} Injected
 * @property {() => AbortController} createAbortController
 * @property {(name: string) => any} loadNodeModule The exports of `node:NAME`, if the engine implements it.
 * @property {(specifier: string, referrer: string) => string[] | null} getLookupPaths
 *   `require.resolve.paths`.
 * @property {() => Function} loadConsoleClass Node's `console.Console`.
 */
export const injected = /** @type {Injected} */ ({});
