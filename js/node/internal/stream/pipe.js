// `readable.pipe` and `readable.unpipe`.

import { nextTick } from '../../../core/timers.js';
import { Subscriptions } from '../events/subscriptions.js';
import { failStream } from './side.js';
import { isStdio } from './status.js';

/** @param {any} source @param {any} destination @param {{ end?: boolean }} [options] */
export function pipe(source, destination, options) {
  const side = source._readableState;
  const subscriptions = new Subscriptions();
  const detach = () => source.unpipe(destination);
  let isAttached = true;
  let watchesDrain = false;

  const onDrain = () => {
    side.awaitingDrain.delete(destination);
    if (side.awaitingDrain.size === 0 && source.listenerCount('data') > 0) source.resume();
  };
  const pauseUntilDrain = () => {
    if (!isAttached) return;
    side.awaitingDrain.add(destination);
    source.pause();
    if (!watchesDrain) subscriptions.on(destination, 'drain', onDrain);
    watchesDrain = true;
  };
  const onEnd = options?.end === false || isStdio(destination) ? detach : () => destination.end();

  side.pipes.push(destination);
  if (side.endEmitted) nextTick(onEnd);
  else subscriptions.on(source, 'end', onEnd);

  subscriptions.on(destination, 'unpipe', (from, unpipeInfo) => {
    // A source may be piped twice to one destination, and one 'unpipe' event removes one of those pipes.
    if (from !== source || unpipeInfo?.hasUnpiped !== false) return;
    unpipeInfo.hasUnpiped = true;
    isAttached = false;
    subscriptions.clear();
    if (side.awaitingDrain.has(destination)) onDrain();
  });
  subscriptions.on(source, 'data', (chunk) => {
    try {
      if (destination.write(chunk) === false) pauseUntilDrain();
    } catch (error) {
      if (typeof destination.destroy !== 'function') throw error;
      destination.destroy(error);
    }
  });
  subscriptions.onError(destination, (error) => {
    detach();
    subscriptions.clear();
    // This listener must not suppress an otherwise unhandled error.
    if (destination.listenerCount('error') > 0) return;
    if (destination._writableState?.errorEmitted === false) failStream(destination, error);
    else destination.emit('error', error);
  });
  subscriptions.on(destination, 'close', detach);
  subscriptions.on(destination, 'finish', detach);

  destination.emit('pipe', source);
  if (destination.writableNeedDrain === true) pauseUntilDrain();
  else if (!side.flowing) source.resume();
}

/** @param {any} source @param {any} [destination] By default, all destinations. */
export function unpipe(source, destination) {
  const { pipes } = source._readableState;
  if (destination && !pipes.includes(destination)) return;
  const removed = destination ? pipes.splice(pipes.indexOf(destination), 1) : pipes.splice(0);
  if (pipes.length === 0) source.pause();
  for (const stream of removed) stream.emit('unpipe', source, { hasUnpiped: false });
}
