//! A provider's answer, read as providers really write them.

use std::str::FromStr;

use astrabox_core::secret::Scrubber;
use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use url::form_urlencoded;

pub(super) struct Answer {
    status: StatusCode,
    /// `null` if the body is neither JSON nor a form. A repeated key has its last value.
    fields: Value,
    scrubber: Scrubber,
}

impl Answer {
    pub(super) fn read(response: &Response<Vec<u8>>) -> Self {
        let content_type = response.headers().get(CONTENT_TYPE);
        let is_form = content_type
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
        let fields = if is_form {
            form_urlencoded::parse(response.body()).into_owned().collect()
        } else {
            serde_json::from_slice(response.body()).unwrap_or(Value::Null)
        };
        Self { status: response.status(), fields, scrubber: Scrubber::default() }
    }

    /// Keeps a secret of the request out of [`describe`](Self::describe).
    pub(super) fn never_quote(&mut self, secret: &str) {
        self.scrubber.add(&secret.into(), "(hidden)");
    }

    /// The answer's `error` (RFC 6749, section 5.2). Slack and GitHub send it with status 200.
    pub(super) fn error_code(&self) -> Option<&str> {
        self.fields["error"].as_str().filter(|code| !code.is_empty())
    }

    pub(super) fn is_success(&self) -> bool {
        self.status.is_success() && self.error_code().is_none()
    }

    /// The fields of a successful answer, if they have this shape.
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Option<T> {
        if !self.is_success() {
            return None;
        }
        T::deserialize(&self.fields).ok()
    }

    /// What a refusal says, for a message.
    pub(super) fn describe(&self) -> String {
        let said = match (self.error_code(), self.fields["error_description"].as_str()) {
            (Some(code), Some(description)) => format!("{code}: {description}"),
            (Some(code), None) => code.to_owned(),
            (None, _) => self.status.to_string(),
        };
        self.scrubber.quote(&said)
    }
}

/// An optional field that providers give in other types too. An answer that is refused for one
/// would lose a refresh token that has just been rotated.
#[derive(Default, Deserialize)]
#[serde(untagged)]
pub(super) enum Lenient<T> {
    Expected(T),
    Text(String),
    Other(IgnoredAny),
    #[default]
    Absent,
}

impl<T: Clone + FromStr> Lenient<T> {
    pub(super) fn value(&self) -> Option<T> {
        match self {
            Self::Expected(value) => Some(value.clone()),
            Self::Text(text) => text.parse().ok(),
            Self::Other(_) | Self::Absent => None,
        }
    }
}

impl Lenient<String> {
    /// The text, unless it is empty.
    pub(super) fn text(&self) -> Option<String> {
        self.value().filter(|text| !text.is_empty())
    }
}
