// `Stream`, the base class of all streams. Legacy packages extend it directly.

import { makeCallable } from '../callable.js';
import { EventEmitter } from '../events/emitter.js';
import { Subscriptions } from '../events/subscriptions.js';
import { isStdio } from './status.js';

export const Stream = makeCallable(
  class Stream extends EventEmitter {
    /**
     * Pipes a stream that only emits 'data'.
     * @this {any}
     * @param {any} destination
     * @param {{ end?: boolean }} [options]
     */
    pipe(destination, options) {
      const subscriptions = new Subscriptions();
      let mayEnd = options?.end !== false && !isStdio(destination);
      /** @param {'end' | 'destroy'} method */
      const createEndHandler = (method) => () => {
        const shouldEnd = mayEnd;
        mayEnd = false;
        subscriptions.clear();
        if (shouldEnd) destination[method]?.();
      };

      subscriptions.on(this, 'data', (chunk) => {
        if (destination.writable && destination.write(chunk) === false) this.pause?.();
      });
      subscriptions.on(destination, 'drain', () => this.readable && this.resume?.());
      subscriptions.on(this, 'end', createEndHandler('end'));
      subscriptions.on(this, 'close', createEndHandler('destroy'));
      subscriptions.on(destination, 'close', () => subscriptions.clear());
      for (const stream of [this, destination]) {
        subscriptions.onError(stream, (error) => {
          subscriptions.clear();
          if (stream.listenerCount('error') === 0) stream.emit('error', error);
        });
      }
      destination.emit('pipe', this);
      return destination;
    }
  },
);
