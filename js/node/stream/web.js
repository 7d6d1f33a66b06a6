// node:stream/web: the same classes as the globals.

import * as streams from 'ext:deno_web/06_streams.js';
import { TextDecoderStream, TextEncoderStream } from 'ext:deno_web/08_text_encoding.js';
import { CompressionStream, DecompressionStream } from '../../web/compression.js';

export default {
  ByteLengthQueuingStrategy: streams.ByteLengthQueuingStrategy,
  CompressionStream,
  CountQueuingStrategy: streams.CountQueuingStrategy,
  DecompressionStream,
  ReadableByteStreamController: streams.ReadableByteStreamController,
  ReadableStream: streams.ReadableStream,
  ReadableStreamBYOBReader: streams.ReadableStreamBYOBReader,
  ReadableStreamBYOBRequest: streams.ReadableStreamBYOBRequest,
  ReadableStreamDefaultController: streams.ReadableStreamDefaultController,
  ReadableStreamDefaultReader: streams.ReadableStreamDefaultReader,
  TextDecoderStream,
  TextEncoderStream,
  TransformStream: streams.TransformStream,
  TransformStreamDefaultController: streams.TransformStreamDefaultController,
  WritableStream: streams.WritableStream,
  WritableStreamDefaultController: streams.WritableStreamDefaultController,
  WritableStreamDefaultWriter: streams.WritableStreamDefaultWriter,
};
