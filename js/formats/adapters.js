// The list of formats. To add one, create its directory here and add a line to `ADAPTERS`.

import { load } from '../core/lazy.js';
import * as opendesk from './opendesk/plugin.js';

/**
 * @typedef {object} AdaptedPlugin
 * @property {object} declaration
 * @property {(input: any) => Promise<Function>} setup
 * @property {import('../core/calls.js').Handler} [invoke] Handles calls to the methods that the manifest
 *   declares.
 * @property {(change: object) => unknown} [settingsChanged]
 */

/**
 * A format's adapter. It returns an entry module's declaration and its setup function.
 * @typedef {(namespace: any) => AdaptedPlugin} Adapter
 * @type {Record<string, Adapter>}
 */
export const ADAPTERS = {
  opendesk: opendesk.adaptModule,
  nexa: (namespace) => load('formats/nexa/plugin.js').adaptModule(namespace),
  echo: (namespace) => load('formats/echo/backend.js').adaptModule(namespace),
};
