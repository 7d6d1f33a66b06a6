// Replaces the deno_web ops that would allocate memory outside the plugin's limit.

import { primordials } from 'ext:core/mod.js';
import { op_url_parse_search_params, op_url_stringify_search_params } from 'ext:core/ops';
import { checkMemoryLimit } from '../core/metering.js';

const { Uint8Array } = primordials;

/** The bytes that Rust allocates for one name-value pair, in addition to its text. */
const PAIR_OVERHEAD_BYTES = 128;

/** @type {Map<string, object>} */
const objectUrls = new Map();
let lastObjectUrlId = 0;

function throwUnavailable() {
  throw new Error('the engine does not supply this operation');
}

/** Ops that the streams module imports, but uses only in code that plugins cannot reach. */
const UNUSED_OPS = `readable_stream_resource_allocate readable_stream_resource_allocate_sized
  readable_stream_resource_await_close readable_stream_resource_close readable_stream_resource_get_sink
  readable_stream_resource_write_buf readable_stream_resource_write_error readable_stream_resource_write_sync`;

export const meteredOps = {
  ...Object.fromEntries(UNUSED_OPS.split(/\s+/).map((name) => [`op_${name}`, throwUnavailable])),

  // The id of a blob's part is the part itself, which makes it an array buffer like any other.
  op_blob_create_part: (/** @type {Uint8Array} */ bytes) => new Uint8Array(bytes),
  op_blob_read_part: async (/** @type {Uint8Array} */ part) => new Uint8Array(part),
  /** @type {(part: Uint8Array, range: {start: number, len: number}) => Uint8Array} */
  op_blob_slice_part: (part, { start, len }) => part.subarray(start, start + len),
  op_blob_remove_part() {},

  /** @type {(type: string, parts: Uint8Array[]) => string} */
  op_blob_create_object_url(type, parts) {
    // The URL resolves only inside this isolate, so it need not be unpredictable.
    const url = `blob:null/00000000-0000-4000-8000-${String(++lastObjectUrlId).padStart(12, '0')}`;
    objectUrls.set(url, { media_type: type, parts: parts.map((uuid) => ({ uuid, size: uuid.length })) });
    return url;
  },
  op_blob_from_object_url: (/** @type {string} */ url) => objectUrls.get(url.split('#')[0]) ?? null,
  op_blob_revoke_object_url: (/** @type {string} */ url) => void objectUrls.delete(url),

  /** @type {(text: string | null, bytes?: Uint8Array) => [string, string][]} */
  op_url_parse_search_params(text, bytes) {
    const query = text ?? /** @type {Uint8Array} */ (bytes);
    const separator = text === null ? '&'.charCodeAt(0) : '&';
    let pairs = 1;
    for (let index = 0; index < query.length; index++) if (query[index] === separator) pairs++;
    checkMemoryLimit(query.length + pairs * PAIR_OVERHEAD_BYTES);
    return op_url_parse_search_params(text, bytes);
  },

  /** @param {[string, string][]} pairs All pairs may reference the same long string. */
  op_url_stringify_search_params(pairs) {
    checkMemoryLimit(
      pairs.reduce((sum, [name, value]) => sum + name.length + value.length + PAIR_OVERHEAD_BYTES, 0),
    );
    return op_url_stringify_search_params(pairs);
  },
};
