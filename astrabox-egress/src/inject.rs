//! Putting secrets into a sandbox's outgoing requests: the part of an egress proxy that is easy to
//! get wrong.
//!
//! ```
//! use astrabox_core::{Injection, RuntimeProfile, SecretRule};
//! use astrabox_egress::{Hop, Policy, inject};
//!
//! let rule = SecretRule { hosts: ["api.example.com".parse()?].into(), header: None };
//! let rules = [Injection::new("search".parse()?, rule)]; // from this sandbox's plan
//! let policy = Policy::new(&RuntimeProfile::default());
//! let to = Hop::new(&"https://api.example.com".parse()?, vec!["93.184.215.14".parse()?]);
//!
//! let uri = format!("https://api.example.com/?key={}", rules[0].placeholder);
//! let (mut head, _body) = http::Request::get(uri).body(())?.into_parts();
//! let applicable = inject::select(&rules, &policy, &to, &head);
//! // Here a proxy awaits `vault.value(&rule.secret)` for each applicable rule.
//! inject::apply(&mut head, &[(applicable[0], "a&b".into())])?;
//! assert_eq!(head.uri.query(), Some("key=a%26b"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use astrabox_core::{ExposeSecret, Host, Injection, SecretName, SecretString};
use http::header::{HOST, HeaderName, HeaderValue};
use http::request::Parts;
use http::uri::Authority;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::{Hop, Policy};

/// Why a request can't be given its secrets. It must then not be sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the secret `{0}` is empty, or can't stand where the request wants it")]
pub struct InjectError(pub SecretName);

/// Those of the calling sandbox's rules that apply to a request.
///
/// `to` is the connection that the proxy will really make. A rule applies only if it lists that
/// host, the request names no other, and the connection has TLS or the profile lists the host.
pub fn select<'a>(
    rules: &'a [Injection],
    policy: &Policy,
    to: &Hop,
    request: &Parts,
) -> Vec<&'a Injection> {
    let is_destination =
        |authority: &Authority| authority.host().parse::<Host>().as_ref() == Ok(&to.host);
    // A shared front end would route by these, and so deliver the secret to someone else's site.
    let honest = request.uri.authority().is_none_or(is_destination)
        && request.headers.get_all(HOST).iter().all(|host| {
            Authority::try_from(host.as_bytes()).is_ok_and(|host| is_destination(&host))
        });
    // TRACE sends the request back.
    let safe = honest
        && request.method != http::Method::TRACE
        && (to.tls || policy.lists(&to.host, &to.addresses));
    rules.iter().filter(|rule| safe && rule.rule.covers(&to.host)).collect()
}

/// Replaces the placeholders of the [`select`]ed rules in the headers, the path and the query, and
/// sets each rule's header. The body is never touched: an agent could post a secret and read it back.
///
/// On an error the request is as it was.
pub fn apply(
    request: &mut Parts,
    secrets: &[(&Injection, SecretString)],
) -> Result<(), InjectError> {
    let mut headers = request.headers.clone();
    for (rule, value) in secrets {
        let fail = || InjectError(rule.secret.clone());
        if value.expose_secret().is_empty() {
            return Err(fail());
        }
        // A header that holds the placeholder keeps its own form, such as `Bearer` before it.
        if let Some(name) = &rule.rule.header
            && !headers
                .get_all(name)
                .iter()
                .any(|old| old.to_str().is_ok_and(|old| old.contains(&rule.placeholder)))
        {
            let placeholder = HeaderValue::try_from(&rule.placeholder).map_err(|_| fail())?;
            headers.insert(HeaderName::try_from(name).map_err(|_| fail())?, placeholder);
        }
    }
    for value in headers.values_mut() {
        if let Some((text, fail)) =
            value.to_str().ok().and_then(|text| replace(text, secrets, str::to_owned))
        {
            *value = HeaderValue::try_from(text).map_err(|_| fail)?;
            value.set_sensitive(true);
        }
    }
    let target = request.uri.path_and_query().map_or("", |target| target.as_str());
    if let Some((target, fail)) = replace(target, secrets, encode_for_url) {
        let mut uri = request.uri.clone().into_parts();
        uri.path_and_query = Some(target.parse().map_err(|_| fail.clone())?);
        request.uri = http::Uri::from_parts(uri).map_err(|_| fail)?;
    }
    request.headers = headers;
    Ok(())
}

/// Percent-encodes all but RFC 3986's unreserved characters, which suits a path and a query alike.
pub fn encode_for_url(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The text with its placeholders replaced, in one pass so that a secret is never read as one.
/// `None` if it has none.
fn replace(
    mut text: &str,
    secrets: &[(&Injection, SecretString)],
    encode: fn(&str) -> String,
) -> Option<(String, InjectError)> {
    let (mut result, mut last) = (String::new(), None);
    let usable = || secrets.iter().filter(|(rule, _)| !rule.placeholder.is_empty());
    while let Some((at, (rule, value))) = usable()
        .filter_map(|each| Some((text.find(&each.0.placeholder)?, each)))
        .min_by_key(|(at, _)| *at)
    {
        result.extend([&text[..at], &encode(value.expose_secret())]);
        text = &text[at + rule.placeholder.len()..];
        last = Some(InjectError(rule.secret.clone()));
    }
    Some((result + text, last?))
}
