//! V8's structured clone. deno_core's op for it panics on a forged brand, and aborts where a
//! getter runs while it reads the copy back.

use std::cell::RefCell;

use v8::{Local, ValueDeserializerHelper, ValueSerializerHelper};

use super::IsolateState;
use super::v8_util::{self, Arguments, CallbackResult, OrPending, Throw, Value};
use crate::util::thread_monitor;

/// The callbacks of `js/web/cloning.js` for host objects, which have the `brand` property.
struct HostObjectDelegate<'a> {
    brand: Value<'a>,
    clone_host_object: Local<'a, v8::Function>,
    throw_clone_error: Local<'a, v8::Function>,
    /// The cloned host objects. The serialized data contains only their indices.
    copies: RefCell<Vec<v8::Global<v8::Object>>>,
}

pub fn clone_value<'s>(
    scope: &mut v8::PinScope<'s, '_>,
    _: &IsolateState,
    arguments: &Arguments,
) -> CallbackResult<'s> {
    let get_function =
        |index| arguments.get(index).try_cast().map_err(|error: v8::DataError| Throw::new("", error));
    let delegate = &HostObjectDelegate {
        brand: arguments.get(1),
        clone_host_object: get_function(2)?,
        throw_clone_error: get_function(3)?,
        copies: RefCell::default(),
    };
    let context = scope.get_current_context();
    let writer = v8::ValueSerializer::new(scope, Box::new(delegate));
    writer.write_header();
    thread_monitor::run_uncounted(|| writer.write_value(context, arguments.get(0))).or_pending()?;
    let bytes = writer.release();

    let reader = v8::ValueDeserializer::new(scope, Box::new(delegate), &bytes);
    reader.read_header(context).or_pending()?;
    Ok(Some(reader.read_value(context).or_pending()?))
}

impl v8::ValueSerializerImpl for &HostObjectDelegate<'_> {
    fn throw_data_clone_error<'s>(&self, scope: &mut v8::PinScope<'s, '_>, message: Local<'s, v8::String>) {
        self.throw_clone_error.call(scope, v8::undefined(scope).into(), &[message.into()]);
    }

    fn has_custom_host_object(&self, _: &v8::Isolate) -> bool {
        true
    }

    fn is_host_object<'s>(
        &self,
        scope: &mut v8::PinScope<'s, '_>,
        object: Local<'s, v8::Object>,
    ) -> Option<bool> {
        object.has(scope, self.brand)
    }

    fn write_host_object<'s>(
        &self,
        scope: &mut v8::PinScope<'s, '_>,
        object: Local<'s, v8::Object>,
        writer: &dyn ValueSerializerHelper,
    ) -> Option<bool> {
        let copy = self
            .clone_host_object
            .call(scope, v8::undefined(scope).into(), &[object.into()])?
            .to_object(scope)?;
        let mut copies = self.copies.borrow_mut();
        writer.write_uint64(copies.len() as u64);
        copies.push(v8::Global::new(scope, copy));
        Some(true)
    }

    fn get_wasm_module_transfer_id(
        &self,
        scope: &mut v8::PinScope,
        _: Local<v8::WasmModuleObject>,
    ) -> Option<u32> {
        self.throw_data_clone_error(
            scope,
            v8_util::create_string(scope, "A WebAssembly.Module cannot be cloned").cast(),
        );
        None
    }
}

impl v8::ValueDeserializerImpl for &HostObjectDelegate<'_> {
    fn read_host_object<'s>(
        &self,
        scope: &mut v8::PinScope<'s, '_>,
        reader: &dyn ValueDeserializerHelper,
    ) -> Option<Local<'s, v8::Object>> {
        let mut index = 0;
        reader.read_uint64(&mut index).then_some(())?;
        self.copies.borrow().get(index as usize).map(|copy| Local::new(scope, copy))
    }
}
