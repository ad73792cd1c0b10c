//! Putting secrets into a sandbox's outgoing requests: the part of an egress proxy that is easy to
//! get wrong.
//!
//! ```
//! use astrabox_core::secret::{Injection, Principal, SecretRule, StaticVault};
//! use astrabox_core::{Document, RuntimeProfile};
//! use astrabox_egress::{Hop, Policy, inject};
//!
//! # async fn proxy() -> Result<(), Box<dyn std::error::Error>> {
//! let vault = "{secrets: {search: {value: 'top&secret', hosts: [api.example.com]}}}";
//! let vault = StaticVault::parse(&Document::yaml(vault))?;
//! let policy = Policy::new(&RuntimeProfile::default());
//! // From the calling sandbox's plan.
//! let rules = [Injection::new(Principal::Administrator, "search".parse()?, SecretRule::new([]))];
//!
//! let to = Hop::new(&"https://api.example.com".parse()?, vec!["93.184.215.14".parse()?]);
//! let uri = format!("https://api.example.com/?key={}", rules[0].placeholder);
//! let (mut head, _body) = http::Request::get(uri).body(())?.into_parts();
//! let scrubber = inject::fill(&mut head, &rules, &vault, &policy, &to).await?;
//! assert_eq!(head.uri.query(), Some("key=top%26secret"));
//!
//! // The answer goes through the scrubber, in case the server repeats the request.
//! assert_eq!(*scrubber.scrub(b"top%26secret"), *rules[0].placeholder.as_bytes());
//! # Ok(()) }
//! # let mut context = std::task::Context::from_waker(std::task::Waker::noop());
//! # assert!(matches!(std::pin::pin!(proxy()).poll(&mut context), std::task::Poll::Ready(Ok(()))));
//! ```

pub(crate) mod basic;
mod request;
pub(crate) mod substitute;

use astrabox_core::diagnostic::BackendError;
use astrabox_core::secret::{ExposeSecret, Injection, Scrubber, SecretName, SecretString, Vault};
use http::header::{ACCEPT_ENCODING, HeaderName, HeaderValue};
use http::request::Parts;
use http::{HeaderMap, Uri};

use crate::policy::{Hop, Policy};
pub(crate) use request::Outgoing;
use request::mentions;
use substitute::{Substitution, find, substitute};

/// Why a request can't be given its secrets. It must then not be sent.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum InjectError {
    /// The vault failed when it was asked for this secret.
    #[error("the secret `{0}` can't be read: {1}")]
    Vault(SecretName, #[source] BackendError),
    /// This secret's value is empty, or holds what a header or a URL can't.
    #[error("the secret `{0}` is empty, or can't stand where the request wants it")]
    Unusable(SecretName),
}

/// What became of the secrets that one request asked for.
#[derive(Debug, Default)]
pub(crate) struct Filled {
    /// The secrets that were put in.
    pub secrets: Vec<SecretName>,
    /// The secrets whose placeholder stays, since they may not be sent in this request.
    pub withheld: Vec<SecretName>,
}

/// Puts the calling sandbox's secrets into a request, each under the rule that the vault has for it
/// now. One whose rule doesn't allow the request is left as its placeholder.
///
/// `to` is the connection that the proxy will really make. The request then asks for no
/// compression, and the scrubber that is returned takes the values out of its answer.
pub async fn fill(
    request: &mut Parts,
    rules: &[Injection],
    vault: &dyn Vault,
    policy: &Policy,
    to: &Hop,
) -> Result<Scrubber, InjectError> {
    let mut scrubber = Scrubber::default();
    let to = Outgoing::new(request, policy, to);
    let record = |value: &SecretString, placeholder: &str| scrubber.add(value, placeholder);
    fill_and_record(request, rules, vault, &to, record).await?;
    if !scrubber.is_empty() {
        request.headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    }
    Ok(scrubber)
}

/// Like [`fill`]. `record` gets each value that the host may know, with its placeholder: one that
/// this request doesn't carry may have reached the host before, and come back now.
pub(crate) async fn fill_and_record(
    request: &mut Parts,
    rules: &[Injection],
    vault: &dyn Vault,
    to: &Outgoing,
    mut record: impl FnMut(&SecretString, &str),
) -> Result<Filled, InjectError> {
    let host = &to.endpoint.host;
    let texts = request::texts_with_placeholders(request);
    let mut filled = Filled::default();
    let mut insertions = Vec::new();
    for planned in rules {
        let is_mentioned = texts.iter().any(|text| find(text, &planned.placeholder).is_some());
        if !is_mentioned && !planned.rule.covers(host) {
            continue;
        }
        let secret = vault.secret(&planned.principal, &planned.secret).await;
        let secret = secret.map_err(|error| InjectError::Vault(planned.secret.clone(), error))?;
        if let Some(secret) = &secret
            && secret.rule().covers(host)
        {
            record(secret.value_to_scrub(), &planned.placeholder);
        }
        let allowed = secret.as_ref().and_then(|secret| {
            let value = secret.value_for(to.line(request, planned, secret.rule())?)?.clone();
            Some(Insertion { injection: planned, header: secret.rule().header.clone(), value })
        });
        match allowed {
            Some(insertion) if is_mentioned || insertion.header.is_some() => {
                filled.secrets.push(planned.secret.clone());
                insertions.push(insertion);
            }
            None if is_mentioned => filled.withheld.push(planned.secret.clone()),
            Some(_) | None => {}
        }
    }
    insert(&mut request.uri, &mut request.headers, &insertions)?;
    Ok(filled)
}

/// Those of the calling sandbox's rules that apply to a request, as they were when it was prepared.
/// This is for a proxy that reads the values itself; [`fill`] goes by the vault's current rules.
///
/// `to` is the connection that the proxy will really make. A rule applies only if it allows that
/// host and the request's path and method, the request names no other host, and the connection has
/// TLS or the profile lists the host.
pub fn select<'a>(
    rules: &'a [Injection],
    policy: &Policy,
    to: &Hop,
    request: &Parts,
) -> Vec<&'a Injection> {
    let to = Outgoing::new(request, policy, to);
    let applies = |injection: &&Injection| {
        to.line(request, injection, &injection.rule).is_some_and(|line| injection.rule.allows(line))
    };
    rules.iter().filter(applies).collect()
}

/// Replaces the placeholders of the [`select`]ed rules in the headers, HTTP Basic, the path and
/// the query, and sets each rule's header. The body is never touched: an agent could post a secret
/// and read it back.
///
/// On an error the request is as it was.
pub fn apply(
    request: &mut Parts,
    secrets: &[(&Injection, SecretString)],
) -> Result<(), InjectError> {
    let insertions = secrets.iter().map(|(injection, value)| Insertion {
        injection,
        header: injection.rule.header.clone(),
        value: value.clone(),
    });
    insert(&mut request.uri, &mut request.headers, &insertions.collect::<Vec<_>>())
}

/// A secret that may be sent in a request.
struct Insertion<'a> {
    injection: &'a Injection,
    /// The header that its rule sets.
    header: Option<String>,
    value: SecretString,
}

/// On an error the URI and the headers are as they were.
fn insert(
    uri: &mut Uri,
    headers: &mut HeaderMap,
    insertions: &[Insertion<'_>],
) -> Result<(), InjectError> {
    if insertions.is_empty() {
        return Ok(());
    }
    let mut new_uri = uri.clone();
    let mut new_headers = headers.clone();
    let mut substitutions = Vec::new();
    for Insertion { injection, header, value } in insertions {
        if value.expose_secret().is_empty() {
            return Err(InjectError::Unusable(injection.secret.clone()));
        }
        if let Some(header) = header {
            set_to_placeholder(&mut new_headers, header, injection)?;
        }
        let Injection { secret: name, placeholder, .. } = injection;
        substitutions.push(Substitution { name, placeholder, value });
    }
    substitute(&mut new_uri, &mut new_headers, &substitutions)?;
    *uri = new_uri;
    *headers = new_headers;
    Ok(())
}

/// A header that holds the placeholder already keeps its own form, such as `Bearer` before it.
fn set_to_placeholder(
    headers: &mut HeaderMap,
    name: &str,
    injection: &Injection,
) -> Result<(), InjectError> {
    if headers.get_all(name).iter().any(|value| mentions(value, &injection.placeholder)) {
        return Ok(());
    }
    let unusable = || InjectError::Unusable(injection.secret.clone());
    let name = HeaderName::try_from(name).map_err(|_| unusable())?;
    let value = HeaderValue::try_from(&injection.placeholder).map_err(|_| unusable())?;
    headers.insert(name, value);
    Ok(())
}
