// One run of a channel's `start`. It forwards the received messages to the supervisor's mailbox.

import { toCleanupFunction } from '../../core/entry.js';
import { describeError, logWarning } from '../../core/errors.js';
import { host, isRecord, toJson } from '../../core/host.js';
import { AbortController } from '../../web/events.js';

/** The maximum number of messages that are buffered here while the engine's queue is full. */
const MAX_BUFFERED_MESSAGE_COUNT = 4096;

const MAX_ERROR_MESSAGE_LENGTH = 16 << 10;

const CLOSED_MESSAGE = 'the agent no longer listens';

export class Listener {
  #channelId;
  #controller = new AbortController();
  /** @type {{json: string, resolve(): void, reject(reason: unknown): void}[]} */
  #buffered = [];
  /** The result of `start`. It is not awaited, because `start` may run for as long as the agent listens. */
  #started;

  /** @param {any} channel */
  constructor(channel) {
    this.#channelId = channel.id;
    /** @param {unknown} message */
    const onMessage = (message) => {
      const delivered = this.#receive(message);
      // Few callers await `onMessage`, and an unhandled rejection would terminate the plugin.
      delivered.catch((thrown) => logWarning(`the channel ${this.#channelId} dropped a message`, thrown));
      return delivered;
    };
    const start = async () => channel.start({ onMessage, signal: this.#controller.signal });
    this.#started = start().catch((thrown) => this.fail(thrown));
  }

  /** The engine calls this when its queue has capacity again. */
  async call() {
    this.#flush();
    return {};
  }

  /**
   * Ends the agent's stream with `thrown`, after the buffered messages.
   * @param {unknown} thrown
   */
  fail(thrown) {
    if (this.#controller.signal.aborted) return;
    const failure = describeError(thrown);
    if (failure.message.length > MAX_ERROR_MESSAGE_LENGTH)
      failure.message = 'an error too long to show was thrown';
    this.#enqueue({ failure }).catch(() => {});
  }

  async close() {
    for (const { reject } of this.#buffered.splice(0)) reject(new Error(CLOSED_MESSAGE));
    this.#controller.abort();
    await toCleanupFunction(await this.#started)();
  }

  /** @param {unknown} message */
  async #receive(message) {
    if (this.#controller.signal.aborted) throw new Error(CLOSED_MESSAGE);
    if (this.#buffered.length >= MAX_BUFFERED_MESSAGE_COUNT) {
      throw new RangeError(
        `${MAX_BUFFERED_MESSAGE_COUNT} messages wait in the queue for the agent; await onMessage`,
      );
    }
    if (!isRecord(message)) throw new TypeError('a message must be an object, such as { text }');
    const { text, conversationId, senderId } = message;
    const normalized = {
      text: text ?? '',
      conversationId: normalizeId(conversationId),
      senderId: normalizeId(senderId),
    };
    await this.#enqueue({ message: { ...message, ...normalized } });
  }

  /**
   * @param {object} item
   * @returns {Promise<void>}
   */
  #enqueue(item) {
    return new Promise((resolve, reject) => {
      if (this.#buffered.push({ json: toJson(item) ?? '', resolve, reject }) === 1) this.#flush();
    });
  }

  #flush() {
    for (; this.#buffered.length > 0; this.#buffered.shift()) {
      const { json, resolve, reject } = this.#buffered[0];
      try {
        if (!host.deliver(this.#channelId, json)) return;
        resolve();
      } catch (thrown) {
        reject(thrown);
      }
    }
  }
}

/**
 * Converts a numeric id to a string. Many platforms use numeric chat and user ids.
 * @param {unknown} value
 */
function normalizeId(value) {
  return typeof value === 'number' || typeof value === 'bigint' ? String(value) : value;
}
