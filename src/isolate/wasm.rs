//! Rewrites a WebAssembly module to import the memories that it defines.
//!
//! The host can neither limit nor measure a memory that a module defines. Imported memories precede
//! defined ones in the index space, so appending them to the imports changes no memory index.

use wasm_encoder::{Encode, EntityType, RawSection, Section, SectionId};
use wasmparser::{BinaryReader, MemorySectionReader, MemoryType};

use super::IsolateState;
use super::v8_util::{self, Arguments, CallbackResult, Throw};

/// The magic number and the version, which V8 validates.
const HEADER_BYTES: usize = 8;
const CUSTOM_SECTION: u8 = SectionId::Custom as u8;
const TYPE_SECTION: u8 = SectionId::Type as u8;
const IMPORT_SECTION: u8 = SectionId::Import as u8;
const MEMORY_SECTION: u8 = SectionId::Memory as u8;
/// V8's own limit is far higher, so a short module could reserve a large address range.
const MAX_MEMORY_COUNT: u32 = 100;

/// Returns the rewritten module, followed by `[flags, initial, maximum]` for each of its memories.
pub fn import_memories<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let import_module = v8_util::read_string_argument(scope, arguments, 1)?;
    let create_view =
        |buffer: v8::Local<v8::ArrayBuffer>| v8::Uint8Array::new(scope, buffer, 0, buffer.byte_length());
    let view = arguments.get(0).try_cast::<v8::ArrayBuffer>().ok().and_then(create_view);
    let Some(view) = view.map(Into::into).or(arguments.get(0).try_cast::<v8::ArrayBufferView>().ok()) else {
        return Err(Throw::new("ERR_INVALID_ARG_TYPE", "a WebAssembly module must be given as bytes"));
    };
    let mut module = vec![0; view.byte_length()];
    view.copy_contents(&mut module);
    let Some((module, memories)) = rewrite_module(&module, &import_module) else { return Ok(None) };

    let store = v8::ArrayBuffer::new_backing_store_from_vec(module).make_shared();
    let mut elements = vec![v8::ArrayBuffer::with_backing_store(scope, &store).into()];
    for MemoryType { initial, maximum, shared, memory64, .. } in memories {
        // The bits are those of the binary format's limits.
        let flags = u64::from(maximum.is_some()) | u64::from(shared) << 1 | u64::from(memory64) << 2;
        let fields = [flags, initial, maximum.unwrap_or(u64::MAX)];
        let fields = fields.map(|field| v8::Number::new(scope, field as f64).into());
        elements.push(v8::Array::new_with_elements(scope, &fields).into());
    }
    Ok(Some(v8::Array::new_with_elements(scope, &elements).into()))
}

/// Imports each memory that `module` defines from `import_module`, named by its index in the returned
/// list. Returns `None` if `module` is malformed.
///
/// Other sections and the existing imports are copied unparsed, so V8 alone decides which proposals
/// a module may use.
fn rewrite_module(module: &[u8], import_module: &str) -> Option<(Vec<u8>, Vec<MemoryType>)> {
    let mut reader = BinaryReader::new(module, 0);
    let mut output = reader.read_bytes(HEADER_BYTES).ok()?.to_vec();
    let mut memories = Vec::new();
    let mut import_offset = None;
    let mut import_count = 0;
    let mut import_entries: &[u8] = &[];
    while !reader.eof() {
        let start = reader.current_position();
        let id = reader.read_u8().ok()?;
        let mut section = reader.read_reader().ok()?;
        let is_import_position = import_offset.is_none() && !matches!(id, CUSTOM_SECTION | TYPE_SECTION);
        if is_import_position {
            import_offset = Some(output.len());
        }
        match id {
            IMPORT_SECTION if is_import_position => {
                import_count = section.read_var_u32().ok()?;
                import_entries = section.read_bytes(section.bytes_remaining()).ok()?;
            }
            MEMORY_SECTION if memories.is_empty() => memories = read_memories(section)?,
            MEMORY_SECTION => return None,
            _ => output.extend_from_slice(&module[start..reader.current_position()]),
        }
    }

    let mut imports = Vec::new();
    import_count.checked_add(memories.len() as u32)?.encode(&mut imports);
    imports.extend_from_slice(import_entries);
    for (index, memory) in memories.iter().enumerate() {
        import_module.encode(&mut imports);
        index.to_string().as_str().encode(&mut imports);
        to_entity_type(memory).encode(&mut imports);
    }
    let mut import_section = Vec::new();
    RawSection { id: IMPORT_SECTION, data: &imports }.append_to(&mut import_section);
    let (before, after) = output.split_at(import_offset.unwrap_or(output.len()));
    Some(([before, &import_section, after].concat(), memories))
}

fn read_memories(section: BinaryReader) -> Option<Vec<MemoryType>> {
    let memories = MemorySectionReader::new(section).ok()?;
    if memories.count() > MAX_MEMORY_COUNT {
        return None;
    }
    memories.into_iter().map(Result::ok).collect()
}

fn to_entity_type(memory: &MemoryType) -> EntityType {
    let MemoryType { initial, maximum, memory64, shared, page_size_log2 } = *memory;
    EntityType::Memory(wasm_encoder::MemoryType {
        minimum: initial,
        maximum,
        memory64,
        shared,
        page_size_log2,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &[u8] = b"\0asm\x01\0\0\0";
    const TYPES: &[u8] = &[1, 4, 1, 0x60, 0, 0];
    /// One memory of 1 to 3 pages.
    const MEMORIES: &[u8] = &[5, 4, 1, 1, 1, 3];

    #[test]
    fn appends_memories_to_existing_imports() {
        let imports = [2, 7, 1, 1, b'e', 1, b'f', 0, 0];
        let (module, memories) = rewrite_module(&[HEADER, TYPES, &imports, MEMORIES].concat(), "m").unwrap();
        let expected_imports = [2, 15, 2, 1, b'e', 1, b'f', 0, 0, 1, b'm', 1, b'0', 2, 1, 1, 3];
        assert_eq!(module, [HEADER, TYPES, &expected_imports].concat());
        assert_eq!((memories.len(), memories[0].initial, memories[0].maximum), (1, 1, Some(3)));
    }

    #[test]
    fn inserts_an_import_section_after_the_types() {
        let functions = [3, 2, 1, 0];
        let (module, _) = rewrite_module(&[HEADER, TYPES, &functions, MEMORIES].concat(), "m").unwrap();
        let expected_imports = [2, 9, 1, 1, b'm', 1, b'0', 2, 1, 1, 3];
        assert_eq!(module, [HEADER, TYPES, &expected_imports, &functions].concat());
    }

    #[test]
    fn rejects_malformed_memory_sections() {
        let duplicate = [MEMORIES, MEMORIES].concat();
        let trailing_byte = [5, 4, 1, 0, 1, 0];
        for sections in [&duplicate[..], &trailing_byte, &MEMORIES[..5]] {
            assert!(rewrite_module(&[HEADER, sections].concat(), "m").is_none(), "{sections:?}");
        }
    }
}
