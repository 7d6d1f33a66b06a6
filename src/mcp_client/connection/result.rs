//! Converts the result of a server's tool to a [`ToolOutput`].

use serde::Deserialize;
use serde_json::Value;

use crate::types::tools::{Attachment, ToolOutput};
use crate::util::error::{Result, error};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolResult {
    content: Option<Vec<Value>>,
    structured_content: Option<Value>,
    is_error: Option<bool>,
}

impl ToolResult {
    /// Each content part becomes a line of the text. A non-text part appears as JSON, without its binary
    /// data.
    pub fn into_output(self) -> Result<ToolOutput> {
        let Self { content, structured_content: data, is_error } = self;
        if content.is_none() && data.is_none() && is_error.is_none() {
            return Err(error!(InvalidOutput, "the server's result has no content"));
        }
        let mut lines = Vec::new();
        let mut attachments = Vec::new();
        for mut part in content.into_iter().flatten() {
            if part["type"] == "text"
                && let Some(text) = take_string(&mut part, "/text")
            {
                lines.push(text);
                continue;
            }
            if let Some(attachment) = extract_attachment(&mut part) {
                attachments.push(attachment);
            }
            lines.push(part.to_string());
        }
        let text = lines.join("\n");
        match is_error {
            Some(true) if text.is_empty() => Err(error!(Threw, "the tool failed").with_data(data)),
            Some(true) => Err(error!(Threw, "{text}").with_data(data)),
            _ => Ok(ToolOutput { text, data: data.map(Into::into), attachments }),
        }
    }
}

/// Moves the binary data of `part` to an attachment. An embedded text stays only in `part`, so that hooks can
/// edit it.
fn extract_attachment(part: &mut Value) -> Option<Attachment> {
    let get_string = |part: &Value, pointer| part.pointer(pointer)?.as_str().map(String::from);
    let (data_pointer, mime_type, uri) = match part["type"].as_str() {
        Some("image" | "audio") => ("/data", "/mimeType", None),
        Some("resource") => ("/resource/blob", "/resource/mimeType", get_string(part, "/resource/uri")),
        Some("resource_link") => {
            let name = get_string(part, "/name");
            let mime_type = get_string(part, "/mimeType");
            return Some(Attachment::Link { uri: get_string(part, "/uri")?, name, mime_type });
        }
        _ => return Some(Attachment::Other { value: part.clone() }),
    };
    let mime_type = get_string(part, mime_type).unwrap_or_else(|| "application/octet-stream".into());
    Some(Attachment::File { base64: take_string(part, data_pointer)?, mime_type, uri })
}

/// Removes the string at `pointer`.
fn take_string(part: &mut Value, pointer: &str) -> Option<String> {
    let (parent, key) = pointer.rsplit_once('/')?;
    let fields = part.pointer_mut(parent)?.as_object_mut()?;
    fields.get(key)?.as_str()?;
    serde_json::from_value(fields.shift_remove(key)?).ok()
}
