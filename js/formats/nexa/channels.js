import { CallContext } from '../../core/context.js';
import { EngineError } from '../../core/host.js';
import { registerDefinition } from './definition.js';
import { Listener } from './listener.js';
import { referenceCallback, retainReference, releaseReference } from './references.js';

/** @param {any} channel */
export function registerChannel(channel) {
  /** @type {{reference: number, listener: Listener} | undefined} */
  let current;

  /** @type {import('../../core/calls.js').Handler} */
  function openReference({ reference, method, argument }, context, call) {
    if (method === 'send')
      return sendMessage(channel, reference, argument, new CallContext(context, call, 'signal'));
    // The engine uses one listener at a time, but its release of the previous one may not have arrived yet.
    if (current) releaseReference(current.reference);
    current = { reference, listener: new Listener(channel) };
    retainReference(reference, current.listener);
    return {};
  }

  const rules = /** @type {const} */ ({ id: 'text', start: 'function', send: 'function' });
  const registration = registerDefinition('channel', channel, rules, (expose) => ({
    drive: referenceCallback,
    open: expose(openReference),
  }));
  return {
    dispose() {
      current?.listener.fail(new EngineError('not_found', 'the plugin has withdrawn the channel'));
      return registration.dispose();
    },
  };
}

/**
 * Replies with whether the message can be edited.
 * @param {any} channel
 * @param {number} reference
 * @param {unknown} message
 * @param {CallContext} context
 */
async function sendMessage(channel, reference, message, context) {
  /** @type {any} */
  let handle;
  let isFinished = false;
  /** @type {Promise<unknown>} */
  let lastEdit = Promise.resolve();
  retainReference(reference, {
    // Edits are serialized, because a slow earlier edit could otherwise overwrite a later one.
    async call(method, text, call) {
      let isActive = true;
      const aborted = new Promise((resolve) => (call.onAbort = () => resolve((isActive = false))));
      const previousEdit = lastEdit;
      const edit = previousEdit.then(async () => {
        if (!isActive) return;
        if (isFinished)
          throw new EngineError('not_found', 'the message is finished, and cannot change any more');
        await (handle[method] ?? handle.edit)?.call(handle, text);
        isFinished ||= method === 'finish';
      });
      lastEdit = previousEdit.then(() => Promise.race([edit.catch(() => {}), aborted]));
      await edit;
      return {};
    },
  });
  handle = await channel.send(message, context);
  return { json: String(typeof (handle?.edit ?? handle?.finish) === 'function') };
}
