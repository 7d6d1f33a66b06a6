// The errors of streams.

import { createNodeError } from '../errors.js';

export const createPrematureCloseError = () =>
  createNodeError(Error, 'ERR_STREAM_PREMATURE_CLOSE', 'Premature close');
export const createMultipleCallbackError = () =>
  createNodeError(Error, 'ERR_MULTIPLE_CALLBACK', 'Callback called multiple times');
export const createNullValueError = () =>
  createNodeError(TypeError, 'ERR_STREAM_NULL_VALUES', 'May not write null values to stream');
export const createWriteAfterEndError = () =>
  createNodeError(Error, 'ERR_STREAM_WRITE_AFTER_END', 'write after end');
export const createPushAfterEndError = () =>
  createNodeError(Error, 'ERR_STREAM_PUSH_AFTER_EOF', 'stream.push() after EOF');
export const createUnshiftAfterEndError = () =>
  createNodeError(Error, 'ERR_STREAM_UNSHIFT_AFTER_END_EVENT', 'stream.unshift() after end event');
export const createCannotPipeError = () =>
  createNodeError(Error, 'ERR_STREAM_CANNOT_PIPE', 'Cannot pipe, not readable');
export const createUnableToPipeError = () =>
  createNodeError(Error, 'ERR_STREAM_UNABLE_TO_PIPE', 'Cannot pipe to a closed or destroyed stream');
export const createAlreadyFinishedError = () =>
  createNodeError(Error, 'ERR_STREAM_ALREADY_FINISHED', 'Cannot call end after a stream was finished');

/** @param {string} method */
export const createDestroyedError = (method) =>
  createNodeError(Error, 'ERR_STREAM_DESTROYED', `Cannot call ${method} after a stream was destroyed`);

/** @param {string} method */
export const createNotImplementedError = (method) =>
  createNodeError(Error, 'ERR_METHOD_NOT_IMPLEMENTED', `The ${method} method is not implemented`);
