//! A server's `WWW-Authenticate` challenge (RFC 6750, section 3).

/// Whether the token is valid, and lacks a scope.
pub(crate) fn is_insufficient_scope(challenge: &str) -> bool {
    challenge.contains("insufficient_scope")
}

/// The scopes that a challenge asks for.
pub(crate) fn scopes(challenge: &str) -> Vec<String> {
    let value = parameter(challenge, "scope=").unwrap_or_default();
    value.split_whitespace().map(str::to_owned).collect()
}

/// Where a challenge says that the server's metadata is (RFC 9728, section 5.1).
#[cfg(feature = "oauth")]
pub(super) fn resource_metadata(challenge: &str) -> Option<&str> {
    parameter(challenge, "resource_metadata=")
}

/// The value after `name=`, with or without quotes around it.
fn parameter<'a>(challenge: &'a str, name_and_sign: &str) -> Option<&'a str> {
    let mut mentions = challenge.match_indices(name_and_sign).map(|(start, _)| start);
    let start = mentions.find(|start| challenge[..*start].ends_with([' ', ',']))?;
    let rest = &challenge[start + name_and_sign.len()..];
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split([',', ' ']).next(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_scopes_are_split_at_spaces() {
        let challenge = r#"Bearer error="insufficient_scope", scope="read write", realm="x""#;
        assert_eq!(scopes(challenge), ["read", "write"]);
    }

    #[test]
    fn a_bare_scope_ends_at_a_comma() {
        assert_eq!(scopes("Bearer scope=read,realm=x"), ["read"]);
    }

    #[test]
    fn a_parameter_whose_name_ends_in_scope_is_another() {
        assert_eq!(scopes(r#"Bearer required_scope="admin""#), [""; 0]);
    }
}
