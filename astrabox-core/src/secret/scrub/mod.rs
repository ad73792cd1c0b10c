//! Takes the credentials that were sent to a server out of what comes back from it.

mod candidates;
mod spelling;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use secrecy::{ExposeSecret, SecretString};

use crate::detect;
use crate::text::clip;
use candidates::Candidates;
use spelling::Comparison;

/// A shorter value can't be told from ordinary text, and is not searched for.
const SHORTEST_VALUE: usize = 6;
/// A shorter start of a value may be a prefix that all tokens of its kind share.
const SHORTEST_PART: usize = 16;
/// How many values of one placeholder are kept. A server may still echo one that was rotated.
const GENERATIONS: usize = 3;

/// Replaces known credentials by their placeholders, in a whole text or in a stream.
///
/// A value is found as it is, and with any of its characters percent-encoded, JSON-escaped (also
/// inside more JSON) or HTML-escaped. It is found in hex and inside base64, as HTTP Basic has it,
/// wrapped into lines, and cut short by up to a quarter. A value of fewer than six bytes is not
/// searched for, and one that is a plain word or number only where it stands alone.
///
/// ```
/// use astrabox_core::secret::{Scrubber, Withheld};
///
/// let mut scrubber = Scrubber::default();
/// scrubber.add(&"s3cr3t/key".into(), "HIDDEN");
///
/// let mut withheld = Withheld::default();
/// assert_eq!(*scrubber.scrub_piece(&mut withheld, b"Cannot GET /s3cr"), *b"Cannot GET /");
/// assert_eq!(*scrubber.scrub_piece(&mut withheld, b"3t%2Fkey/mcp"), *b"HIDDEN/mcp");
/// assert!(scrubber.finish(withheld).is_empty());
/// ```
#[derive(Clone, Default)]
pub struct Scrubber {
    /// Oldest first.
    credentials: Vec<Credential>,
    candidates: Candidates,
}

#[derive(Clone)]
struct Credential {
    value: SecretString,
    placeholder: String,
    /// The texts that give it away: itself, its secret part, and each of those in base64 and hex.
    forms: Vec<SecretString>,
}

/// The end of a stream's last piece, kept back while it may be the start of a credential.
#[derive(Default)]
pub struct Withheld(Vec<u8>);

impl Scrubber {
    /// Adds a value to take out, and the text to put in its place.
    pub fn add(&mut self, value: &SecretString, placeholder: &str) {
        self.credentials.retain(|known| known.value.expose_secret() != value.expose_secret());
        let is_same_secret = |known: &Credential| known.placeholder == placeholder;
        if self.credentials.iter().filter(|known| is_same_secret(known)).count() >= GENERATIONS
            && let Some(oldest) = self.credentials.iter().position(is_same_secret)
        {
            self.credentials.remove(oldest);
        }
        self.credentials.push(Credential {
            value: value.clone(),
            placeholder: placeholder.to_owned(),
            forms: forms(value.expose_secret()),
        });
        self.candidates = Candidates::of(self.forms().map(|(form, _)| form));
    }

    /// Whether this value has been added.
    #[doc(hidden)]
    pub fn knows(&self, value: &SecretString) -> bool {
        self.credentials.iter().any(|known| known.value.expose_secret() == value.expose_secret())
    }

    /// Whether there is nothing to search for.
    pub fn is_empty(&self) -> bool {
        self.forms().next().is_none()
    }

    /// A whole text without the credentials.
    pub fn scrub<'a>(&self, text: &'a [u8]) -> Cow<'a, [u8]> {
        self.scan(text, End::Reached).0
    }

    /// What may be passed on after one more piece of a stream.
    ///
    /// Only bytes that may start a credential are kept back, so an event that is complete passes
    /// whole. The scrubber may gain values between two pieces.
    pub fn scrub_piece<'a>(&self, withheld: &mut Withheld, piece: &'a [u8]) -> Cow<'a, [u8]> {
        if withheld.0.is_empty() {
            let (clean, undecided) = self.scan(piece, End::NotYet);
            withheld.0.extend_from_slice(undecided);
            return clean;
        }
        let mut joined = std::mem::take(&mut withheld.0);
        joined.extend_from_slice(piece);
        match self.scrub_piece(withheld, &joined) {
            Cow::Owned(changed) => changed.into(),
            Cow::Borrowed(unchanged) => {
                joined.truncate(unchanged.len());
                joined.into()
            }
        }
    }

    /// What remains to be passed on at the end of a stream.
    pub fn finish(&self, withheld: Withheld) -> Vec<u8> {
        self.scrub(&withheld.0).into_owned()
    }

    /// A server's message as it may be shown: without these credentials or any well-known token,
    /// and cut to a readable length.
    pub fn quote(&self, message: &str) -> String {
        const LONGEST_QUOTE: usize = 2048;
        let clean = self.scrub(message.as_bytes());
        detect::redact_tokens(clip(&String::from_utf8_lossy(&clean), LONGEST_QUOTE).into_owned())
    }

    /// Each value with its placeholder, newest first, to restore a link that a server gave before
    /// it is followed.
    pub fn values(&self) -> impl Iterator<Item = (&str, &SecretString)> {
        self.credentials.iter().rev().map(|known| (known.placeholder.as_str(), &known.value))
    }

    fn forms(&self) -> impl Iterator<Item = (&str, &str)> {
        self.credentials.iter().flat_map(|credential| {
            let placeholder = credential.placeholder.as_str();
            credential.forms.iter().map(move |form| (form.expose_secret(), placeholder))
        })
    }

    /// Returns the clean text, and the end of it that can't be judged until more arrives.
    fn scan<'a>(&self, text: &'a [u8], end: End) -> (Cow<'a, [u8]>, &'a [u8]) {
        self.candidates.expect(self.forms().map(|(form, _)| form), text.len());
        let mut search = Search { scrubber: self, end, budget: Search::budget_for(text) };
        let mut clean = Vec::new();
        let mut copied = 0;
        let mut from = 0;
        let mut decided = text.len();
        while let Some(at) = self.candidates.find(text, from, end) {
            match search.at(&text[..at], &text[at..]) {
                Found::Nothing => from = at + 1,
                Found::Undecided => {
                    decided = at;
                    break;
                }
                Found::Credential { length, placeholder } => {
                    clean.extend_from_slice(&text[copied..at]);
                    clean.extend_from_slice(placeholder.as_bytes());
                    copied = at + length;
                    from = copied;
                }
            }
        }
        let (decided, undecided) = text.split_at(decided);
        if copied == 0 {
            return (decided.into(), undecided);
        }
        clean.extend_from_slice(&decided[copied..]);
        (clean.into(), undecided)
    }
}

/// Whether a text is all there is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Reached,
    NotYet,
}

enum Found<'a> {
    Nothing,
    Undecided,
    Credential { length: usize, placeholder: &'a str },
}

/// The comparisons in one text.
struct Search<'a> {
    scrubber: &'a Scrubber,
    end: End,
    /// Bytes that long near misses may still cost. A value that repeats itself, echoed almost whole
    /// again and again, would take quadratic time. Past this, a near miss counts as the value.
    budget: usize,
}

impl<'a> Search<'a> {
    fn budget_for(text: &[u8]) -> usize {
        4096 + 16 * text.len()
    }

    /// The longest credential that the text starts with.
    fn at(&mut self, before: &[u8], text: &[u8]) -> Found<'a> {
        let mut longest = Found::Nothing;
        let mut longest_length = 0;
        for (form, placeholder) in self.scrubber.forms() {
            let Comparison { whole, agreed, missing, is_cut_short } = spelling::compare(form, text);
            if is_cut_short && self.end == End::NotYet {
                return Found::Undecided;
            }
            if let Some(length) = whole
                && is_plain(form)
            {
                match text.get(length) {
                    None if self.end == End::NotYet => return Found::Undecided,
                    Some(next) if is_in_word(*next) => continue,
                    _ if ends_inside_word(before) => continue,
                    _ => {}
                }
            }
            let mut length = whole;
            if whole.is_none() && agreed >= SHORTEST_VALUE {
                self.budget = self.budget.saturating_sub(agreed);
                // A message may cut a value short, and what it leaves out is then easy to guess.
                let is_most_of_it = agreed >= SHORTEST_PART && missing <= form.len() / 4;
                length = (is_most_of_it || self.budget == 0).then_some(agreed);
            }
            if let Some(length) = length.filter(|length| *length > longest_length) {
                longest = Found::Credential { length, placeholder };
                longest_length = length;
            }
        }
        longest
    }
}

/// Whether a value such as `postgres` or `123456` may be a part of an innocent word or number.
fn is_plain(value: &str) -> bool {
    const LONGEST_WORD: usize = 12;
    let all = |class: fn(&u8) -> bool| value.as_bytes().iter().all(class);
    value.len() <= LONGEST_WORD && (all(u8::is_ascii_lowercase) || all(u8::is_ascii_digit))
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-')
}

/// Whether a word goes on after this text. It doesn't after an escape such as `%20` or `\u0020`,
/// nor perhaps at the start of a piece, which may have cut one.
fn ends_inside_word(text: &[u8]) -> bool {
    let Some(tail) = text.last_chunk::<6>() else { return false };
    let is_escape = matches!(
        tail,
        [.., b'%', _, _] | [.., b'%', b'2', b'5', _, _] | [.., b'\\', _] | [b'\\', b'u', ..]
    );
    is_in_word(tail[5]) && !is_escape
}

/// The texts that give a value away.
fn forms(value: &str) -> Vec<SecretString> {
    // A vault may hold `Bearer TOKEN`, or the base64 of `user:password`, and a server echo a part.
    let mut parts = vec![value.to_owned()];
    let token = detect::without_scheme(value);
    parts.push(token.to_owned());
    let login = STANDARD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    if let Some((user, password)) = login.as_deref().unwrap_or(token).split_once(':')
        && !password.starts_with("//")
    {
        parts.push(password.to_owned());
        // Some services take the key as the user's name, beside any password or none.
        if password.is_empty() || detect::looks_random(user) {
            parts.push(user.to_owned());
        }
    }
    parts.retain(|part| part.len() >= SHORTEST_VALUE);

    let mut forms = parts.clone();
    for encoded in parts.iter().flat_map(|part| base64_forms(part)) {
        forms.push(encoded.replace('+', "-").replace('/', "_"));
        forms.push(encoded);
    }
    for part in &parts {
        let hex: String = part.bytes().map(|byte| format!("{byte:02x}")).collect();
        forms.extend([hex.to_uppercase(), hex]);
    }
    forms.sort();
    forms.dedup();
    forms.into_iter().map(SecretString::from).collect()
}

/// The characters of base64 that a text alone decides, for each of the three offsets that it can
/// have in a longer one.
fn base64_forms(text: &str) -> [String; 3] {
    [0_usize, 1, 2].map(|offset| {
        let encoded = STANDARD_NO_PAD.encode([&[0; 2][..offset], text.as_bytes()].concat());
        let first = (offset * 8).div_ceil(6);
        let end = (offset + text.len()) * 8 / 6;
        encoded[first..end].to_owned()
    })
}

/// Shows only how many values it knows.
impl fmt::Debug for Scrubber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrubber").field("values", &self.credentials.len()).finish_non_exhaustive()
    }
}

/// Shows only the length, since the bytes may be most of a credential.
impl fmt::Debug for Withheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Withheld({} bytes)", self.0.len())
    }
}
