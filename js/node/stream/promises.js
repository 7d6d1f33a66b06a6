// node:stream/promises

import { finished as whenFinished } from '../internal/stream/finished.js';
import { startPipeline } from '../internal/stream/pipeline.js';
import { isIterable, isNodeStream, isWebPair, isWebStream } from '../internal/stream/status.js';
import { validateBoolean } from '../internal/validate.js';

/** @param {any[]} stages The stages, optionally followed by options. */
function pipeline(...stages) {
  return new Promise((resolve, reject) => {
    const last = stages.at(-1);
    const isStage =
      typeof last !== 'object' ||
      [isNodeStream, isIterable, isWebStream, isWebPair].some((test) => test(last));
    const options = isStage ? {} : (stages.pop() ?? {});
    startPipeline(stages, (error, value) => (error ? reject(error) : resolve(value)), options);
  });
}

/**
 * @param {any} stream
 * @param {import('../internal/stream/finished.js').Options & { cleanup?: boolean }} [options]
 * @returns {Promise<void>}
 */
function finished(stream, options) {
  validateBoolean(options?.cleanup ?? false, 'cleanup');
  return new Promise((resolve, reject) => {
    const stopWatching = whenFinished(stream, options, (error) => {
      if (options?.cleanup) stopWatching();
      if (error) reject(error);
      else resolve();
    });
  });
}

export default { finished, pipeline };
