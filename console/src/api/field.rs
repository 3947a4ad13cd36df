//! A record's key, value or header as JSON: any bytes, at a bounded size.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub(super) struct Field {
    #[serde(flatten)]
    content: Content,
    /// Of the whole.
    size_bytes: usize,
    truncated: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Content {
    Text(String),
    Base64(String),
}

impl Field {
    pub(super) fn new(bytes: &[u8], max_bytes: usize) -> Self {
        let (size_bytes, truncated) = (bytes.len(), bytes.len() > max_bytes);
        let kept = &bytes[..size_bytes.min(max_bytes)];
        let content = match str::from_utf8(kept) {
            Ok(text) => Content::Text(text.to_owned()),
            // Only the cut has split a character.
            Err(error) if truncated && error.error_len().is_none() => {
                Content::Text(String::from_utf8_lossy(&kept[..error.valid_up_to()]).into_owned())
            }
            Err(_) => Content::Base64(STANDARD.encode(kept)),
        };
        Self { content, size_bytes, truncated }
    }

    pub(super) fn kept_bytes(&self) -> usize {
        let (Content::Text(kept) | Content::Base64(kept)) = &self.content;
        kept.len()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn utf8_is_text_and_anything_else_is_base64() {
        assert_eq!(
            json!([Field::new(b"<b>\0", 4), Field::new(b"a\xc3", 4)]),
            json!([
                { "text": "<b>\0", "size_bytes": 4, "truncated": false },
                { "base64": "YcM=", "size_bytes": 2, "truncated": false },
            ])
        );
    }

    #[test]
    fn text_that_is_cut_inside_a_character_stays_text() {
        let field = Field::new("té€".as_bytes(), 4);
        assert_eq!(json!(field), json!({ "text": "té", "size_bytes": 6, "truncated": true }));
    }
}
