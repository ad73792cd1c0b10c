//! Tokens that their issuers have made recognizable.

use std::ops::Range;

use super::values::looks_random;

/// Prefixes that nothing else starts with, and the fewest characters that follow each.
#[rustfmt::skip]
const DISTINCT: &[(&str, usize)] = &[
    // GitHub and GitLab.
    ("ghp_", 20), ("gho_", 20), ("ghu_", 20), ("ghs_", 20), ("ghr_", 20), ("github_pat_", 22),
    ("glpat-", 20), ("gldt-", 20), ("glrt-", 20), ("glptt-", 20),
    // Model providers.
    ("sk-ant-", 20), ("sk-proj-", 20), ("sk-svcacct-", 20), ("sk-admin-", 20), ("sk-or-v1-", 20),
    // Slack.
    ("xoxb-", 20), ("xoxp-", 20), ("xoxa-", 20), ("xoxc-", 20), ("xoxd-", 20), ("xoxs-", 20),
    ("xoxr-", 20), ("xapp-1-", 20),
    // Stripe.
    ("sk_live_", 16), ("sk_test_", 16), ("rk_live_", 16), ("rk_test_", 16), ("whsec_", 24),
    // Google.
    ("AIza", 35), ("GOCSPX-", 20), ("ya29.", 20),
    // Atlassian, Sentry, Linear, Docker, DigitalOcean, Shopify, PyPI and Grafana.
    ("ATATT3", 40), ("sntryu_", 32), ("sntrys_", 32), ("lin_api_", 32), ("dckr_pat_", 20),
    ("dop_v1_", 40), ("shpat_", 32), ("pypi-AgE", 40), ("glsa_", 32),
];

/// Prefixes that ordinary names may have too, so what follows must also look random.
#[rustfmt::skip]
const AMBIGUOUS: &[(&str, usize)] = &[
    ("sk-", 20), ("sk_", 24), ("hf_", 30), ("npm_", 36), ("gsk_", 40), ("xai-", 40), ("pplx-", 40),
    ("r8_", 30), ("fc-", 32), ("tvly-", 24), ("ntn_", 40), ("secret_", 40), ("sbp_", 40),
    ("figd_", 30), ("apify_api_", 30), ("ctx7sk-", 30), ("phx_", 30), ("PMAK-", 40), ("NRAK-", 24),
    ("hvs.", 24), ("dapi", 32), ("rnd_", 24), ("nfp_", 30), ("SG.", 22), ("AGE-SECRET-KEY-", 40),
];

/// URLs whose next path segments are the credential.
const SECRET_PATHS: &[&str] =
    &["hooks.slack.com/services/", "discord.com/api/webhooks/", "mcp.zapier.com/api/mcp/s/"];

/// No token with a prefix is shorter, which spares most words a look at each prefix.
const SHORTEST_TOKEN: usize = 23;
/// No token with a prefix is judged by more than this many bytes.
const JUDGED_BYTES: usize = 256;

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let mut found = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let starts_word = bytes[at].is_ascii_alphabetic()
            && (at == 0 || !bytes[at - 1].is_ascii_alphanumeric() || follows_escape(bytes, at));
        if starts_word && let Some(token) = token_at(&text[at..]) {
            found.push(at + token.start..at + token.end);
            at += token.end;
        } else {
            at += 1;
        }
    }
    found
}

/// Whether the letters or digits before this place belong to `%20` or `\n`.
fn follows_escape(bytes: &[u8], at: usize) -> bool {
    matches!(bytes[..at], [.., b'%', _, _] | [.., b'\\', b'n' | b'r' | b't'])
}

/// The token that the text starts with.
fn token_at(text: &str) -> Option<Range<usize>> {
    let near = &text[..text.floor_char_boundary(JUDGED_BYTES)];
    let body = |prefix: &str| near.strip_prefix(prefix).map(|rest| leading(rest, "-_"));
    let distinct =
        |&(prefix, length): &(&str, usize)| body(prefix).is_some_and(|body| body.len() >= length);
    let ambiguous = |&(prefix, length): &(&str, usize)| {
        body(prefix).is_some_and(|body| body.len() >= length && looks_random(body))
    };
    let is_long = leading(near, "-_.").len() >= SHORTEST_TOKEN;
    if (is_long && (DISTINCT.iter().any(distinct) || AMBIGUOUS.iter().any(ambiguous)))
        || is_aws_key_id(near)
        || is_json_web_token(text)
    {
        return Some(0..leading(text, "-_.").trim_end_matches('.').len());
    }
    if let Some(path) = SECRET_PATHS.iter().find(|path| text.starts_with(**path)) {
        let is_secret = looks_random(leading(&near[path.len()..], "-_/"));
        return is_secret
            .then(|| path.len()..path.len() + leading(&text[path.len()..], "-_/=").len());
    }
    private_key(text, near)
}

fn is_aws_key_id(text: &str) -> bool {
    if !text.starts_with("AKIA") && !text.starts_with("ASIA") {
        return false;
    }
    let word = leading(text, "");
    word.len() == 20 && !word.contains(|c: char| c.is_ascii_lowercase())
}

/// Two parts that are JSON objects in base64, joined by a dot.
fn is_json_web_token(text: &str) -> bool {
    const LONGEST_HEADER: usize = 1024;
    if !text.starts_with("eyJ") {
        return false;
    }
    let header = leading(&text[..text.floor_char_boundary(LONGEST_HEADER)], "-_");
    header.len() >= 12 && text[header.len()..].starts_with(".eyJ")
}

/// The body of a PEM private key, if the text starts at the `BEGIN` of one.
fn private_key(text: &str, near: &str) -> Option<Range<usize>> {
    let (label, body) = near.strip_prefix("BEGIN ")?.split_once("-----")?;
    if !label.contains("PRIVATE KEY") || !looks_random(body) {
        return None;
    }
    let start = near.len() - body.len();
    Some(start..text[start..].find("-----END").map_or(text.len(), |end| start + end))
}

/// The letters, digits and `marks` that the text starts with.
fn leading<'a>(text: &'a str, marks: &str) -> &'a str {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !marks.contains(c));
    &text[..end.unwrap_or(text.len())]
}

/// Whether a token was plainly made up for documentation.
pub(super) fn is_sample(token: &str) -> bool {
    let token = token.to_ascii_lowercase();
    ["xxxxxx", "example", "your-", "your_"].iter().any(|sign| token.contains(sign))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_token_with_a_prefix_is_too_short_to_be_looked_at() {
        let lengths =
            DISTINCT.iter().chain(AMBIGUOUS).map(|(prefix, length)| prefix.len() + length);
        assert_eq!(lengths.min(), Some(SHORTEST_TOKEN));
    }
}
