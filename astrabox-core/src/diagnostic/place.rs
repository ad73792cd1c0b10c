//! Where a problem is: in a text, and in the value that the text stands for.

use std::fmt;

use serde::Serialize;

use crate::detect;
use crate::text::clip;

/// A place in a text. Lines and columns count from 1, columns in characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Location {
    /// The file, if the text came from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// The line.
    pub line: usize,
    /// The column.
    pub column: usize,
    /// The same place in bytes from the start of the text.
    #[serde(skip)]
    pub(crate) offset: usize,
}

/// A JSON pointer (RFC 6901) into a document. The default is the whole document.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(transparent)]
pub struct Pointer(pub(super) String);

impl Pointer {
    /// The whole document.
    pub const ROOT: Self = Self(String::new());

    /// The pointer to a key or an index below this one. A key that is longer than any valid name
    /// is cut short, since every pointer below it would repeat it.
    pub fn join(&self, step: impl fmt::Display) -> Self {
        const LONGEST_STEP: usize = 256;
        let step = step.to_string();
        let mut step = clip(&step, LONGEST_STEP);
        // A whole `NAME=value` or `Name: value` may have been typed as a key.
        if step.contains('=') || step.contains(": ") {
            step = detect::redact(&step).into();
        }
        let step = step.replace('~', "~0").replace('/', "~1");
        Self(format!("{}/{step}", self.0))
    }

    /// The pointer as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is the whole document.
    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = String> {
        self.0.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"))
    }
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
