// The module `nexa-plugin`, for plugins that do not include their own copy.

/** @type {<T>(plugin: T) => T} */
export const definePlugin = (plugin) => plugin;

export const RiskLevel = Object.freeze({
  Read: 'read',
  Write: 'write',
  Execute: 'execute',
  Destructive: 'destructive',
});
