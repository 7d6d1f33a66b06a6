// Precedes a TypeScript module that has decorators. oxc's output calls these by name.
// oxlint-disable-next-line no-unused-vars
var babelHelpers = {
  decorate(decorators, target, key, descriptor) {
    const lastFirst = decorators.filter(Boolean).reverse();
    if (key === undefined) return lastFirst.reduce((Class, decorator) => decorator(Class) || Class, target);
    // A method comes with `null`, and a field with `undefined`.
    const original = descriptor === null ? Object.getOwnPropertyDescriptor(target, key) : descriptor;
    const final = lastFirst.reduce((given, decorator) => decorator(target, key, given) || given, original);
    if (final) Object.defineProperty(target, key, final);
  },
  decorateParam: (index, decorator) => (target, key) => void decorator(target, key, index),
  decorateMetadata: (key, value) => Reflect.metadata?.(key, value),
};
