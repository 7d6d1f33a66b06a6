// Node's emitters and streams predate `class`, so packages extend them with `Readable.call(this)`, or leave
// out `new`.

/**
 * The existing object that the running constructors must initialize instead of a new one.
 * @type {object | undefined}
 */
let pendingReceiver;

/**
 * The root class's constructor returns this object, which makes it the `this` of every subclass constructor.
 */
export function takePendingReceiver() {
  const receiver = pendingReceiver;
  pendingReceiver = undefined;
  return receiver;
}

/**
 * Wraps `Class`, a subclass of `EventEmitter`, so that it can also be called as a function. One object may be
 * initialized more than once this way, so `Class` must have no private members.
 * @template {new (...args: any[]) => object} T
 * @param {T} Class
 * @returns {T}
 */
export function makeCallable(Class) {
  /** @this {unknown} @param {any[]} args */
  function CallableClass(...args) {
    if (new.target) return Reflect.construct(Class, args, new.target === CallableClass ? Class : new.target);
    if (!(this instanceof CallableClass)) return new Class(...args);
    pendingReceiver = this;
    try {
      new Class(...args);
    } finally {
      pendingReceiver = undefined;
    }
    return undefined;
  }
  // Mixins copy a prototype with `Object.assign` or `for...in`.
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(Class.prototype))) {
    if (value && name !== 'constructor') Object.defineProperty(Class.prototype, name, { enumerable: true });
  }
  Object.defineProperty(Class.prototype, 'constructor', { value: CallableClass });
  Object.defineProperties(CallableClass, Object.getOwnPropertyDescriptors(Class));
  return Object.setPrototypeOf(CallableClass, Object.getPrototypeOf(Class));
}
