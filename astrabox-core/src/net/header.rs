//! The HTTP headers that a document may set.

use crate::diagnostic::Invalid;
use crate::text::is_word;

/// The name in lower case, if a document may set a header of that name.
pub(crate) fn header_name(name: &str) -> Result<String, Invalid> {
    const CLIENTS_OWN: [&str; 10] = [
        "host",
        "content-length",
        "transfer-encoding",
        "connection",
        "upgrade",
        "te",
        "trailer",
        "keep-alive",
        "expect",
        "mcp-session-id",
    ];
    let lower = name.to_ascii_lowercase();
    if !is_word(name, "-_.", 128) {
        Err(Invalid::new(
            "this is not the name of a header",
            "use ASCII letters, digits, `-`, `_` and `.`",
        ))
    } else if CLIENTS_OWN.contains(&lower.as_str()) {
        Err(Invalid::new("the HTTP client sets this header itself", "remove it"))
    } else {
        Ok(lower)
    }
}
