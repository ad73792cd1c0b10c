//! Arguments and results as the text that they were written in.

use std::fmt;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use super::CallError;

/// A JSON value as its text, so that every number keeps its digits. A [`Value`] rounds an integer
/// past 64 bits, and a long decimal.
///
/// ```
/// use astrabox_mcp::broker::Json;
///
/// let arguments: Json = r#"{"wei": 20000000000000000001}"#.parse()?;
/// assert_eq!(serde_json::to_string(&arguments)?, r#"{"wei": 20000000000000000001}"#);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    /// The text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// The value as a tree. Fails for what a [`Value`] can't hold, such as half of a surrogate
    /// pair.
    pub fn to_value(&self) -> Result<Value, CallError> {
        self.parse()
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, CallError> {
        serde_json::from_str(self.as_str()).map_err(|error| unusable_result(self.as_str(), &error))
    }

    #[expect(clippy::expect_used, reason = "every map that the broker writes has texts for keys")]
    pub(super) fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(to_raw_value(value).expect("the value can be written as JSON"))
    }
}

impl From<Value> for Json {
    fn from(value: Value) -> Self {
        Self::of(&value)
    }
}

impl FromStr for Json {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text)
    }
}

/// Compares the texts.
impl PartialEq for Json {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

fn unusable_result(text: &str, error: &serde_json::Error) -> CallError {
    CallError::UnusableResult(format!("the tool's result {}", why_unreadable(text, error)))
}

/// Why a text that a server sent can't be parsed, to follow "it".
pub(super) fn why_unreadable(text: &str, error: &serde_json::Error) -> String {
    let line = text.lines().nth(error.line().saturating_sub(1)).unwrap_or_default();
    let rest = line.get(error.column().saturating_sub(1)..).unwrap_or_default();
    if rest.starts_with("NaN") || rest.starts_with("Infinity") {
        "holds `NaN` or `Infinity`, which JSON doesn't have".to_owned()
    } else if error.to_string().contains("hex escape") {
        "holds half of a surrogate pair, which is no text".to_owned()
    } else {
        format!("is not JSON ({error})")
    }
}

/// About how many values a tree of this text would have, without building it.
pub(super) fn count_values(json: &str) -> usize {
    let mut values = 0;
    let mut in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            // An object takes far more memory than any other value.
            b'{' if !in_string => values += 4,
            b',' | b'[' if !in_string => values += 1,
            _ => {}
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_inside_strings_are_no_values() {
        assert_eq!(count_values(r#"["a,\",[{b", 1, [2]]"#), 4);
    }

    #[test]
    fn what_python_and_javascript_write_by_mistake_is_named() {
        for (text, cause) in [
            (r#"{"é": NaN}"#, "`NaN`"),
            ("[\n-Infinity]", "`Infinity`"),
            (r#""cut \ud83d""#, "surrogate"),
            (r#""\ude00""#, "surrogate"),
            ("{'a': 1}", "is not JSON"),
        ] {
            let why = why_unreadable(text, &serde_json::from_str::<Value>(text).unwrap_err());
            assert!(why.contains(cause), "{text}: {why}");
        }
    }
}
