import asyncHooks from '../../async_hooks.js';
import { validateString } from '../validate.js';
import { EventEmitter } from './emitter.js';

/** An emitter whose listeners run in the async context in which it was constructed. */
export class EventEmitterAsyncResource extends EventEmitter {
  #resource;

  /** @param {any} [options] A name, or options that contain `name`. */
  constructor(options) {
    const settings = typeof options === 'string' ? { name: options } : options;
    if (new.target === EventEmitterAsyncResource) validateString(settings?.name, 'options.name');
    super(settings);
    const resource = new asyncHooks.AsyncResource(settings?.name ?? new.target.name, settings);
    this.#resource = Object.assign(resource, { eventEmitter: this });
  }

  /** @override @param {string | symbol} name @param {any[]} args @returns {boolean} */
  emit(name, ...args) {
    return this.#resource.runInAsyncScope(super.emit, this, name, ...args);
  }

  emitDestroy() {
    this.#resource.emitDestroy();
  }

  get asyncId() {
    return this.#resource.asyncId();
  }

  get triggerAsyncId() {
    return this.#resource.triggerAsyncId();
  }

  get asyncResource() {
    return this.#resource;
  }
}
