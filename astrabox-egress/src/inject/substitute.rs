//! Putting values in the place of their placeholders, for a proxy, the gateway and the broker
//! alike.

use astrabox_core::secret::{ExposeSecret, SecretName, SecretString};
use http::{HeaderMap, HeaderValue, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{InjectError, basic};

/// A secret's value, and the text that it replaces.
#[derive(Clone, Copy, Debug)]
pub struct Substitution<'a> {
    /// The secret's name, for an error.
    pub name: &'a SecretName,
    /// The text that stands for the secret.
    pub placeholder: &'a str,
    /// The value, which may be sent to the request's host.
    pub value: &'a SecretString,
}

/// Replaces each placeholder in the headers, inside HTTP Basic, and in the path and the query,
/// encoded for its place. The URI's host is never touched.
pub fn substitute(
    uri: &mut Uri,
    headers: &mut HeaderMap,
    substitutions: &[Substitution<'_>],
) -> Result<(), InjectError> {
    for value in headers.values_mut() {
        let Ok(text) = str::from_utf8(value.as_bytes()) else { continue };
        let filled = match basic::decode(text) {
            Some(login) => replace(&login, substitutions, str::to_owned)?
                .map(|(login, name)| (basic::encode(login), name)),
            None => replace(text, substitutions, str::to_owned)?,
        };
        if let Some((text, name)) = filled {
            *value = HeaderValue::from_bytes(text.as_bytes()).map_err(|_| unusable(name))?;
            value.set_sensitive(true);
        }
    }
    let target = uri.path_and_query().map_or("", |target| target.as_str());
    if let Some((target, name)) = replace(target, substitutions, encode_for_url)? {
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = Some(target.parse().map_err(|_| unusable(name))?);
        *uri = Uri::from_parts(parts).map_err(|_| unusable(name))?;
    }
    Ok(())
}

/// Percent-encodes all but RFC 3986's unreserved characters, which suits a path and a query alike.
pub fn encode_for_url(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The text with its placeholders replaced, and the last secret that went into it. `None` if it
/// has no placeholder. This takes one pass, so that a value is never read as a placeholder.
fn replace<'a>(
    text: &str,
    substitutions: &[Substitution<'a>],
    encode: fn(&str) -> String,
) -> Result<Option<(String, &'a SecretName)>, InjectError> {
    let mut result = String::new();
    let mut rest = text;
    let mut last_name = None;
    while let Some((offset, found)) = first_placeholder(rest, substitutions) {
        let value = found.value.expose_secret();
        if value.is_empty() {
            return Err(unusable(found.name));
        }
        result.push_str(&rest[..offset]);
        result.push_str(&encode(value));
        rest = &rest[offset + found.placeholder.len()..];
        last_name = Some(found.name);
    }
    Ok(last_name.map(|name| (result + rest, name)))
}

fn first_placeholder<'a>(
    text: &str,
    substitutions: &[Substitution<'a>],
) -> Option<(usize, Substitution<'a>)> {
    substitutions
        .iter()
        .filter(|substitution| (1..=text.len()).contains(&substitution.placeholder.len()))
        .filter_map(|substitution| Some((find(text, substitution.placeholder)?, *substitution)))
        .min_by_key(|(offset, _)| *offset)
}

/// `str::find` takes longer to set up than to search a header.
pub(super) fn find(text: &str, part: &str) -> Option<usize> {
    memchr::memmem::find(text.as_bytes(), part.as_bytes())
}

fn unusable(name: &SecretName) -> InjectError {
    InjectError::Unusable(name.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The URI and the header `X-Key` once `ONE` and `TWO` have these values.
    fn filled(uri: &str, header: &str, values: [&str; 2]) -> Result<[String; 2], InjectError> {
        let name = "key".parse().unwrap();
        let [one, two] = values.map(SecretString::from);
        let substitutions = [("ONE", &one), ("TWO", &two)]
            .map(|(placeholder, value)| Substitution { name: &name, placeholder, value });
        let mut uri = uri.parse().unwrap();
        let mut headers = HeaderMap::new();
        headers.insert("x-key", HeaderValue::from_bytes(header.as_bytes()).unwrap());
        substitute(&mut uri, &mut headers, &substitutions)?;
        Ok([uri.to_string(), String::from_utf8_lossy(headers["x-key"].as_bytes()).into_owned()])
    }

    #[test]
    fn a_value_is_encoded_in_a_url_and_not_in_a_header() {
        let filled = filled("https://ONE.test/ONE?k=ONE", "Key ONE", ["a/b&c", ""]).unwrap();
        assert_eq!(filled, ["https://ONE.test/a%2Fb%26c?k=a%2Fb%26c", "Key a/b&c"]);
    }

    #[test]
    fn a_placeholder_inside_http_basic_is_filled() {
        let [_, header] = filled("/", &basic::encode("bot:ONE"), ["p:w", ""]).unwrap();
        assert_eq!(basic::decode(&header).as_deref(), Some("bot:p:w"));
    }

    #[test]
    fn a_header_with_text_beyond_ascii_is_filled_too() {
        assert_eq!(filled("/", "josé:ONE", ["1", ""]).unwrap(), ["/", "josé:1"]);
    }

    #[test]
    fn a_value_is_never_read_as_a_placeholder() {
        assert_eq!(filled("/", "ONE TWO", ["TWO", "2"]).unwrap(), ["/", "TWO 2"]);
    }

    #[test]
    fn a_value_that_would_add_a_header_is_refused() {
        let refused = filled("/", "ONE", ["a\r\nX-Other: b", ""]);
        assert!(matches!(refused, Err(InjectError::Unusable(_))), "{refused:?}");
    }
}
