import { CallContext } from '../../core/context.js';
import { EngineError, toJson } from '../../core/host.js';
import { AbortController } from '../../web/events.js';
import { registerDefinition } from './definition.js';
import { referenceCallback, retainReference } from './references.js';

/** @param {any} provider */
export function registerProvider(provider) {
  return registerDefinition('provider', provider, { id: 'text', complete: 'function' }, (expose) => ({
    drive: referenceCallback,
    open: expose(({ reference, argument }, context) => {
      retainReference(reference, createCompletionStream(provider, argument, context));
      return {};
    }),
  }));
}

/**
 * Returns the event stream for `request`. The provider's code does not run until the first read.
 * @param {any} provider
 * @param {unknown} request
 * @param {string} context
 * @returns {import('./references.js').ReferencedObject}
 */
function createCompletionStream(provider, request, context) {
  const controller = new AbortController();
  let isDone = false;
  const events = (async function* () {
    const source = await provider.complete(request, new CallContext(context, controller, 'signal'));
    if (typeof source !== 'object' || !(source?.[Symbol.asyncIterator] ?? source?.[Symbol.iterator])) {
      throw new EngineError(
        'invalid_output',
        'complete must yield events; write it as `async *complete(request)`',
      );
    }
    yield* source;
  })();
  return {
    async call() {
      const { done, value } = await events.next();
      isDone = done === true;
      return isDone ? {} : { json: toJson(value) ?? 'null' };
    },
    async close() {
      if (isDone) return;
      // Abort first, because a generator that is suspended in an `await` cannot return until that settles.
      controller.abort();
      await events.return();
    },
  };
}
